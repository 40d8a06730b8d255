# @package _global_
# Bosch's paper IV: two sources with their own covariances and noise levels, built on a block design.
defaults:
  - override /design: multi_source

design:
  multi_source:
    base: functional
    covariances: [[1, 0.5, 2], [0.2, 3, 1]]
    noise_scales: [0.3, 1]
n: 400
ratio: 0.8
signal:
  values: [0, 2, -2]
  weights: [0.6, 0.2, 0.2]
