# The names follow timm's mobilenetv2_100.
description: MobileNetV2 for 1,000 classes.
blocks:
  inverted_residual:
    args: {width, hidden, stride: 1, skip: true}
    layers:
      - {type: conv, name: conv_pw, filters: $hidden, size: 1, bias: false}
      - {type: batchnorm, name: bn1}
      - &relu6 {type: activation, fn: relu6}
      - {type: conv, name: conv_dw, groups: depthwise, size: 3, stride: $stride, padding: 1, bias: false}
      - {type: batchnorm, name: bn2}
      - *relu6
      - {type: conv, name: conv_pwl, filters: $width, size: 1, bias: false}
      - {type: batchnorm, name: bn3}
      - {type: add, from: [bn3, input], enabled: $skip}
layers:
  - {type: conv, name: conv_stem, filters: 32, size: 3, stride: 2, padding: 1, bias: false}
  - {type: batchnorm, name: bn1}
  - *relu6
  - type: block
    name: blocks.0.0
    layers:
      - {type: conv, name: conv_dw, groups: depthwise, size: 3, padding: 1, bias: false}
      - {type: batchnorm, name: bn1}
      - *relu6
      - {type: conv, name: conv_pw, filters: 16, size: 1, bias: false}
      - {type: batchnorm, name: bn2}
  - {type: inverted_residual, name: blocks.1, repeat: 2, width: 24, hidden: 144, first: {hidden: 96, stride: 2, skip: false}}
  - {type: inverted_residual, name: blocks.2, repeat: 3, width: 32, hidden: 192, first: {hidden: 144, stride: 2, skip: false}}
  - {type: inverted_residual, name: blocks.3, repeat: 4, width: 64, hidden: 384, first: {hidden: 192, stride: 2, skip: false}}
  - {type: inverted_residual, name: blocks.4, repeat: 3, width: 96, hidden: 576, first: {hidden: 384, skip: false}}
  - {type: inverted_residual, name: blocks.5, repeat: 3, width: 160, hidden: 960, first: {hidden: 576, stride: 2, skip: false}}
  - {type: inverted_residual, name: blocks.6.0, width: 320, hidden: 960, skip: false}
  - {type: conv, name: conv_head, filters: 1280, size: 1, bias: false}
  - {type: batchnorm, name: bn2}
  - *relu6
  - {type: global_pool, kind: avg}
  - {type: dense, name: classifier, units: 1000}
