# @package _global_
# Squared, Huber and absolute loss under noise with outliers, on a block design.
defaults:
  - override /design: functional
  - override /loss: [squared, huber, absolute]

n: 400
ratio: 0.5
lam: "log:0.05:3:15"
signal:
  values: [0, 2, -2]
  weights: [0.6, 0.2, 0.2]
noise:
  scale: 0.5
  outlier_rate: 0.1
  outlier_scale: 3
figures:
  losses:
    hue: loss
    col: penalty
