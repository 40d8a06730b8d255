# @package _global_
# Bosch's paper IV: two unequal classes with their own covariances, built on a block design.
defaults:
  - override /design: mixture
  - override /loss: [squared, logistic]

design:
  mixture:
    base: functional
    covariances: [[1, 0.5, 2], [0.5, 3, 1]]
n: 400
ratio: 0.5
lam: "log:0.05:2:15"
signal:
  values: [0, 2]
  weights: [0.6, 0.4]
