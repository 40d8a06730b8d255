# @package _global_
# Logistic and hinge loss on labels from a logistic teacher, on a block design.
defaults:
  - override /design: functional
  - override /loss: [logistic, hinge]

n: 400
ratio: 0.5
lam: "log:0.03:1.5:15"
labels: logistic
signal:
  values: [0, 4, -4]
  weights: [0.6, 0.2, 0.2]
figures:
  losses:
    hue: loss
    col: penalty
