# python -m runner +experiment=segment
# Expect a mean IoU of about 0.9 on generated pictures of discs, squares and triangles. Their masks go to masks/.
# For your own: input.source=images input.target=masks 'input.resize=[128,128]'
defaults: [/stack: unet, _self_]
description: Train a small U-Net to give each pixel its class.
input: {source: toy_shapes}
vars: {width: 16, outputs: classes}
set: {batchnorm.momentum: 0.3}  # So that its statistics settle on a folder of a few dozen pictures too.
train: {epochs: 15, batch_size: 16, lr: 0.01, schedule: one_cycle, augment: flip}
