# python -m runner +experiment=backprop
# The output is the top left cell of the convolution, so the gradient flows through that one window. Expect
#   conv1.npy         [[1,0,0],[0,0,0],[0,0,0]]
#   input.npy         the kernel in the top left corner, and 0 elsewhere
#   conv1.kernel.npy  [[1,0,1],[0,1,1],[0,0,1]]: that corner of the input, turned as convolution turns the kernel
# +set.pool.kind=avg shares the gradient among four windows.
# 'input.target=[[1]]' train.loss=mse takes it from a squared error.
description: Backpropagate through the 5x5 convolution, ReLU and max-pool, from the output to the kernel and the input.
input:
  source: [[1,0,0,0,0], [1,1,0,0,0], [1,0,1,0,0], [1,0,0,1,0], [1,1,1,1,1]]
layers:
  - {type: conv, kernel: [[1,0,1], [0,1,0], [1,0,1]], mode: valid}
  - {type: activation, fn: relu}
  - {type: pool, kind: max, size: 2}
save: {gradients: true}
