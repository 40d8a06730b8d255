# @package _global_
# The convex Gaussian min-max theorem: the primary and the auxiliary optimal value, and their tails.
defaults:
  - override /covariance: strong_weak

n: 300
ratio: 2
lam: 0.3
replicates: 2000
metric: objective
metrics: [auxiliary_objective]
signal:
  values: [0, 2]
  weights: [0.8, 0.2]
noise:
  scale: 0.5
figures:
  tails:
    kind: tails
