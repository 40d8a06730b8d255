# @package _global_
# Bosch's paper V: two outputs with correlated noise; the group lasso beside the lasso and ridge.
defaults:
  - override /design: functional
  - override /penalty: [group_lasso, lasso, ridge]

n: 400
ratio: 0.8
lam: "log:0.1:5:20"
outputs: 2
signal:
  values: [[0, 0], [2, 1], [-1, 2]]
  weights: [0.6, 0.2, 0.2]
noise:
  scale: 0.7
  correlation: 0.6
figures:
  penalties:
    hue: penalty
