description: A small U-Net for signals, images or volumes whose sides are multiples of 4.
vars: {width: 8, outputs: 2}
blocks:
  double_conv:
    args: {width}
    layers:
      - &conv {type: conv, filters: $width, size: 3, mode: same, bias: false}
      - &norm {type: batchnorm}
      - &relu {type: activation, fn: relu}
      - *conv
      - *norm
      - *relu
  decoder:
    args: {width, skip}
    layers:
      - {type: conv_transpose, name: up, filters: $width, size: 2, stride: 2}
      - {type: concat, from: [up, $skip]}
      - {type: double_conv, name: convs, width: $width}
layers:
  - {type: double_conv, name: down1, width: "${vars.width}"}
  - {type: pool}
  - {type: double_conv, name: down2, width: "${vars.width} * 2"}
  - {type: pool}
  - {type: double_conv, name: bottom, width: "${vars.width} * 4"}
  - {type: decoder, name: up2, width: "${vars.width} * 2", skip: down2}
  - {type: decoder, name: up1, width: "${vars.width}", skip: down1}
  - {type: conv, name: head, filters: "${vars.outputs}", size: 1}
