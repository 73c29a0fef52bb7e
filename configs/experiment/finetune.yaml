# python -m runner +experiment=finetune input.source=FOLDER
# FOLDER holds a folder of photos for each class. It needs the hub extra, and downloads the weights once (47 MB).
# To train the last stage too: +set.layer4.frozen=false +set.layer4.lr_scale=0.1
defaults: [/stack: resnet18, _self_]
description: Train a new head for your classes on a frozen, pretrained ResNet-18.
input:
  source: ???
  resize: 235
  crop: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
weights: hf:timm/resnet18.a1_in1k
weights_strict: false
set:
  conv1: {frozen: true}
  bn1: {frozen: true}
  stage: {frozen: true}
  fc: {units: classes, init: zeros}
train: {epochs: 10, batch_size: 32, optimizer: adam, lr: 0.01, schedule: cosine}
timing: {repeats: 0}
