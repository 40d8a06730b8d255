# @package _global_
# SLOPE, a non-separable penalty, beside the lasso: its risk and its false discovery rate.
defaults:
  - override /design: functional
  - override /penalty: [slope, lasso]

n: 400
ratio: 0.5
lam: "log:0.15:3:14"
signal:
  values: [0, 5, -5]
  weights: [0.9, 0.05, 0.05]
replicates: 200
figures:
  penalties:
    hue: penalty
  false_discoveries:
    metric: false_discovery_rate
    hue: penalty
