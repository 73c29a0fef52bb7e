# python -m runner +experiment=signal
# Expect a peak of 3 where the signal steps up, and a dip of -3 where it steps down. Smoothing has removed the zigzag.
# For your own: input.source=readings.csv with one column, or with input.layout=wc for a column per channel.
description: Smooth a noisy 1-D signal, then find its steps.
input:
  source: [0, 1, 0, 1, 0, 1, 8, 9, 8, 9, 8, 9, 0, 1, 0, 1]
  layout: w
layers:
  - {type: conv, name: smooth, kernel: [1/4, 1/2, 1/4], mode: same, boundary: reflect}
  - {type: conv, name: slope, kernel: [1/2, 0, -1/2], mode: same, boundary: reflect}
check: true
