# @package _global_
# Bosch's paper II: one layer of random tanh features against its Gaussian equivalent.
defaults:
  - override /design: random_features
  - override /penalty: [lasso, elastic_net, ridge]

n: 300
ratio: 1.5
lam: "log:0.02:2:25"
metric: prediction_risk
signal:
  values: [0, 2]
  weights: [0.75, 0.25]
noise:
  scale: 0.5
