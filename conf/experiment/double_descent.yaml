# @package _global_
# Bosch's paper I: basis pursuit and the minimum-norm interpolator, through the peak at p = n.
defaults:
  - override /design: iid

n: 200
ratio: [0.2, 0.35, 0.5, 0.7, 0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.25, 1.5, 2, 3, 5]
lam: 0
metric: prediction_risk
signal:
  values: [0, 1]
  weights: [0.95, 0.05]
  snr: 8
noise:
  scale: 0.5
figures:
  double_descent:
    x: ratio
    hue: penalty
    xscale: log
    yscale: log
