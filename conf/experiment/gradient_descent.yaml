# @package _global_
# Bosch's outlook, section 5.1: the risk of gradient descent falls, then rises as it fits the noise.
defaults:
  - override /design: iid
  - override /covariance: uniform_blocks
  - override /estimator: gradient_descent

estimator:
  gradient_descent:
    step_size: 0.03
n: 200
ratio: [0.5, 0.8, 2]
lam: "log:1:10000:30"
metric: prediction_risk
figures:
  early_stopping:
    hue: ratio
