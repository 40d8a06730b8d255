# @package _global_
# The λ that GCV, ALO and cross-validation select, on a block design and with unequal row norms.
defaults:
  - override /design: [functional, elliptical]
  - override /penalty: lasso

design:
  elliptical:
    scales: [0.2, 2.2]
    weights: [0.8, 0.2]
n: 300
ratio: 0.8
lam: "log:0.1:4:16"
signal:
  values: [0, 3]
  weights: [0.8, 0.2]
replicates: 400
metric: test_error
tune: [gcv, alo, cv]
figures:
  gcv:
    metric: gcv_error
    col: design
  alo:
    metric: alo_error
    col: design
