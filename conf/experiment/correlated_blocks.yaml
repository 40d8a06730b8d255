# @package _global_
# Block designs times a full covariance's root, which Lahiry and Sur's theorem does not cover.
defaults:
  - override /design: [additive, functional]
  - override /covariance: ar1
  - override /penalty: [lasso, ridge, elastic_net]

n: 400
ratio: 0.75
