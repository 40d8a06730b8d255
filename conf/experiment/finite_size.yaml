# @package _global_
# The functional design at growing n: does the gap close?
defaults:
  - override /design: functional
  - override /covariance: uniform_blocks

n: [100, 150, 250, 400, 600]
ratio: 0.6
replicates: 800
