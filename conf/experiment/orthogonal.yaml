# @package _global_
# Orthogonal rows are isotropic, but their risk differs from the Gaussian one, for each transform.
defaults:
  - override /design: orthogonal

n: 128
p: 256
lam: "log:0.05:3:20"
signal:
  values: [0, 2]
  weights: [0.75, 0.25]
noise:
  scale: 0.5
grid:
  design.orthogonal.transform: [dct, hadamard, haar]
figures:
  transforms:
    hue: penalty
    col: design.orthogonal.transform
