# @package _global_
# Where the logistic MLE exists, with Candès and Sur's boundary.
defaults:
  - override /design: gaussian
  - override /penalty: none
  - override /loss: logistic

n: 200
ratio: [0.55, 0.48, 0.41, 0.34, 0.27, 0.2, 0.13, 0.06]
labels: logistic
replicates: 128
metric: exists
grid:
  signal.snr: [36, 20.25, 9, 2.25]
figures:
  existence:
    kind: map
    x: ratio
    y: signal.snr
    curve: candes_sur
