# @package _global_
# Bosch's paper III: three layers of random tanh features, and each layer's eigenvalues.
defaults:
  - random_features
  - _self_

design:
  random_features:
    widths: [0.5, 0.75, 1]
figures:
  eigenvalues:
    kind: spectrum
