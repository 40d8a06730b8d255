# @package _global_
# Double descent against the number of ReLU features, for a linear teacher on 100 inputs.
defaults:
  - override /design: random_features
  - override /penalty: ridge

n: 300
p: [30, 60, 100, 160, 230, 300, 380, 500, 750]
lam: [0.001, 0.01, 0.1]
replicates: 128
design:
  random_features:
    sizes: [100]
    activation: relu
    teacher: inputs
noise:
  scale: 0.5
figures:
  double_descent:
    x: p
    hue: lam
    xscale: log
    yscale: log
