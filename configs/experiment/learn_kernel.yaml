# python -m runner +experiment=learn_kernel
# Expect the learned kernel to be Sobel's [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]] to within 1e-3.
# For your own pair: input.source=before.png input.target=after.png +set.conv.mode=same
description: Recover a kernel from one input and what it became.
input:
  source:
    - [ 3,  1,  0, -2, -2, -4, -4, -4]
    - [-3,  3,  1,  4,  0,  1,  4,  2]
    - [ 1,  0,  1,  4, -2,  3,  2, -4]
    - [-1,  3,  0, -4,  2,  2,  3, -3]
    - [-4,  3, -4,  0, -4, -2,  0, -1]
    - [-1, -4, -4, -3, -4,  2,  0,  1]
    - [-2,  1,  2, -1,  0,  4,  3,  4]
    - [-1,  2,  4,  1,  3,  2,  2, -1]
  target:
    - [  5,   3,  -7,  -9,  10,  -5]
    - [  5,   2,  -5,   1,  13, -18]
    - [  2, -13,   1,   9,  10, -16]
    - [ -2, -12,   2,   7,  13,  -4]
    - [ -2,  -3,  -2,  13,  15,  -1]
    - [ 10,  -4,  -5,  16,   9,  -4]
layers:
  - {type: conv, filters: 1, size: 3, bias: false}
train: {epochs: 300, loss: mse, lr: 0.1, schedule: cosine}
