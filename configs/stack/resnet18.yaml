# The names are those of torchvision and timm, so their weights load as they are.
description: ResNet-18 for 1,000 classes.
blocks:
  stage:
    args: {width, stride: 2, project: true}
    layers:
      - type: residual
        name: "0"
        layers:
          - {type: conv, filters: $width, size: 3, stride: $stride, padding: 1, bias: false}
          - &bn1 {type: batchnorm, name: bn1}
          - &relu {type: activation, fn: relu}
          - &conv {type: conv, filters: $width, size: 3, padding: 1, bias: false}
          - &bn2 {type: batchnorm, name: bn2}
        shortcut:
          - {type: conv, name: downsample.0, enabled: $project, filters: $width, size: 1, stride: $stride, bias: false}
          - {type: batchnorm, name: downsample.1, enabled: $project}
      - *relu
      - {type: residual, name: "1", layers: [*conv, *bn1, *relu, *conv, *bn2]}
      - *relu
layers:
  - {type: conv, name: conv1, filters: 64, size: 7, stride: 2, padding: 3, bias: false}
  - *bn1
  - *relu
  - {type: pool, size: 3, stride: 2, padding: 1}
  - {type: stage, name: layer1, width: 64, stride: 1, project: false}
  - {type: stage, name: layer2, width: 128}
  - {type: stage, name: layer3, width: 256}
  - {type: stage, name: layer4, width: 512}
  - {type: global_pool, kind: avg}
  - {type: dense, name: fc, units: 1000}
