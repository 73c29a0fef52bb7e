name: run
description: null
input:
  source: random
  shape: [8, 24, 24, 3]
  layout: null
  key: null
  label_column: null
  classes: null
  limit: null
  batch_size: null
  gray: false
  resize: null
  crop: null
  shift: null
  mean: null
  std: null
layers:
- type: conv
  name: conv1
  enabled: true
  size: [3, 3]
  filters: 32
  bias: true
  groups: 1
  flip: false
  mode: same
  padding:
  - [0, 0]
  - [0, 0]
  boundary: zero
  fill: 0.0
  stride: [1, 1]
  dilation: [1, 1]
- {type: activation, name: activation1, enabled: true, fn: relu, slope: 0.01}
- type: conv
  name: conv2
  enabled: true
  size: [3, 3]
  filters: 32
  bias: true
  groups: 1
  flip: false
  mode: same
  padding:
  - [0, 0]
  - [0, 0]
  boundary: zero
  fill: 0.0
  stride: [1, 1]
  dilation: [1, 1]
- {type: batchnorm, name: batchnorm1, enabled: true, eps: 1.0e-05, momentum: 0.1}
- {type: activation, name: activation2, enabled: true, fn: relu, slope: 0.01}
- type: pool
  name: pool1
  enabled: true
  kind: max
  size: [2, 2]
  stride: [2, 2]
  mode: valid
  padding:
  - [0, 0]
  - [0, 0]
  dilation: [1, 1]
  ceil: false
  count_padding: false
- {type: dense, name: dense1, enabled: true, units: 10, bias: true}
set: {}
vars: {}
weights: null
weights_strict: true
train:
  epochs: 0
  batch_size: 128
  optimizer: adam
  lr: 0.001
  schedule: constant
  momentum: 0.0
  weight_decay: 0.0
  label_smoothing: 0.0
  augment: {flip: false, shift: 0}
  validation: 0.1
  patience: null
seed: 0
device: auto
dtype: float32
precision: highest
lowering: auto
cache: true
check: false
timing: {warmup: 3, repeats: 0, per_layer: false, backward: false}
save: {output: auto, layers: false, images: false}
sweep: null
launcher: local
workers: 1
out: outputs
