# @package _global_
# Real data: the learning curve for telling odd from even in scikit-learn's handwritten digits.
defaults:
  - override /design: table
  - override /penalty: ridge

design:
  table:
    path: "sklearn:digits"
    target: target
    positive: [1, 3, 5, 7, 9]
n: [50, 100, 200, 400]
lam: "log:0.001:10:17"
