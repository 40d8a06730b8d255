# @package _global_
# Bosch's paper V: overlapping windows of correlated signals, beside independent rows.
defaults:
  - override /design: convolution

n: 200
ratio: 2
lam: "log:0.1:1.2:15"
metric: prediction_risk
signal:
  values: [0, 2, -2]
  weights: [0.8, 0.1, 0.1]
noise:
  scale: 0.5
grid:
  design.convolution.shared: [true, false]
figures:
  shared_and_independent:
    hue: design.convolution.shared
    col: penalty
