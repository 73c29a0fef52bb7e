# python -m runner +experiment=denoise
# Expect about 30.5 dB on held-out patches, where the best Gaussian blur gives 28.7 dB and the noisy input has 20 dB.
# For your own: input.source=photos input.gray=true input.crop=64, then python -m runner predict RUN noisy.png
description: Learn to remove Gaussian noise from patches of a photograph.
input: {source: sample_patches, target: input, noise: 0.1}
layers:
  # The layers learn the correction, which is easier than learning the picture.
  - type: residual
    layers:
      - type: block
        repeat: 4
        layers:
          - {type: conv, filters: 32, size: 3, mode: same, boundary: reflect}
          - {type: activation, fn: relu}
      - {type: conv, filters: classes, size: 3, mode: same, boundary: reflect, init: zeros}
train: {epochs: 60, batch_size: 8, loss: mse, lr: 0.002, schedule: cosine, warmup: 1, augment: flip}
save: {images: true}
