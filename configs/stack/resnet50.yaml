# python -m runner +experiment=resnet18 stack=resnet50 weights=hf:timm/resnet50.a1_in1k
# The names are those of torchvision and timm, so their weights load as they are.
description: ResNet-50 for 1,000 classes.
blocks:
  bottleneck:
    args: {width, stride: 1, project: false}
    layers:
      - type: residual
        layers:
          - {type: conv, filters: $width, size: 1, bias: false}
          - {type: batchnorm, name: bn1}
          - &relu {type: activation, fn: relu}
          - {type: conv, filters: $width, size: 3, stride: $stride, padding: 1, bias: false}
          - {type: batchnorm, name: bn2}
          - *relu
          - {type: conv, filters: $width * 4, size: 1, bias: false}
          - {type: batchnorm, name: bn3}
        shortcut:
          - {type: conv, name: downsample.0, enabled: $project, filters: $width * 4, size: 1, stride: $stride, bias: false}
          - {type: batchnorm, name: downsample.1, enabled: $project}
      - *relu
layers:
  - {type: conv, name: conv1, filters: 64, size: 7, stride: 2, padding: 3, bias: false}
  - {type: batchnorm, name: bn1}
  - *relu
  - {type: pool, size: 3, stride: 2, padding: 1}
  - {type: bottleneck, name: layer1, repeat: 3, width: 64, first: {project: true}}
  - {type: bottleneck, name: layer2, repeat: 4, width: 128, first: {project: true, stride: 2}}
  - {type: bottleneck, name: layer3, repeat: 6, width: 256, first: {project: true, stride: 2}}
  - {type: bottleneck, name: layer4, repeat: 3, width: 512, first: {project: true, stride: 2}}
  - {type: global_pool, kind: avg}
  - {type: dense, name: fc, units: 1000}
