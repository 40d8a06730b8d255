# @package _global_
# A sparse additive model: the group lasso selects whole component functions, and the lasso columns.
defaults:
  - override /design: additive
  - override /penalty: [group_lasso, lasso]

n: 400
ratio: 1.5
lam: "log:0.1:4:20"
penalty:
  group_lasso:
    group_size: 10
signal:
  values: [0, 2]
  weights: [0.8, 0.2]
  group_size: 10
replicates: 200
figures:
  penalties:
    hue: penalty
  false_discoveries:
    metric: false_discovery_rate
    hue: penalty
