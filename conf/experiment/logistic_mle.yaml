# @package _global_
# Sur and Candès's logistic MLE: its bias factor and spread, with equal and unequal row norms.
defaults:
  - override /design: [iid, elliptical]
  - override /penalty: none
  - override /loss: logistic

design:
  elliptical:
    scales: [0.2, 1.4]
n: 600
ratio: [0.06, 0.1, 0.14]
labels: logistic
signal:
  snr: 3
replicates: 320
metric: bias_factor
metrics: [bias_factor, spread, exists, coverage]
figures:
  bias_factor:
    metric: bias_factor
    x: ratio
    col: design
  spread:
    metric: spread
    x: ratio
    col: design
