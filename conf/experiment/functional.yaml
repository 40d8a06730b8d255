# @package _global_
# Lahiry and Sur's figure 2: penalised functional regression.
defaults:
  - override /design: functional
  - override /covariance: uniform_blocks

n: 500
ratio: 0.6
