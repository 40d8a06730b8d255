# @package _global_
# Debiased intervals, GCV and ALO: valid on a block design, but not with unequal row norms.
defaults:
  - override /design: [functional, elliptical]
  - override /covariance: ar1
  - override /penalty: lasso

design:
  elliptical:
    scales: [0.4, 1.36]
n: 300
ratio: 0.8
lam: "log:0.2:3:8"
signal:
  values: [0, 3]
  weights: [0.8, 0.2]
replicates: 800
metric: coverage
metrics: [coverage, gcv, alo]
figures:
  coverage:
    metric: coverage_nonzero
    col: design
  gcv:
    metric: gcv_bias
    col: design
  alo:
    metric: alo_bias
    col: design
