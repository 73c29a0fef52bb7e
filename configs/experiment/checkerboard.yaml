# python -m runner +experiment=checkerboard
# Expect both transposed convolutions to paint a checkerboard on the flat input, and upsampling to leave it flat:
# output_std is 0 for resize_conv alone. The report shows the outputs side by side.
description: Does a transposed convolution leave a checkerboard where upsampling and a convolution do not?
input:
  source: [[1,1,1,1,1,1], [1,1,1,1,1,1], [1,1,1,1,1,1], [1,1,1,1,1,1], [1,1,1,1,1,1], [1,1,1,1,1,1]]
blocks:
  transposed_3x3: [{type: conv_transpose, filters: 1, size: 3, stride: 2, padding: 1, output_padding: 1}]
  transposed_4x4: [{type: conv_transpose, filters: 1, size: 4, stride: 2, padding: 1}]
  resize_conv: [{type: upsample, scale: 2}, {type: conv, filters: 1, size: 3, mode: same}]
layers:
  - {type: transposed_3x3, name: up}
  - {type: pad, name: inside, padding: -2}  # Leaves out the borders, where all three see padding.
timing: {repeats: 0}
sweep:
  grid:
    set.up.type: [transposed_3x3, transposed_4x4, resize_conv]
    seed: range(5)
