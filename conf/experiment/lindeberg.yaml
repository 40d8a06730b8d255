# @package _global_
# Lindeberg's method: a growing share of the rows is swapped for Gaussian ones.
defaults:
  - override /design: lindeberg

n: 300
ratio: 0.6
lam: "log:0.05:5:15"
grid:
  design.lindeberg.base: [functional, elliptical]
  design.lindeberg.swapped: [0, 0.2, 0.4, 0.6, 0.8, 1]
figures:
  risk_along_the_path:
    x: design.lindeberg.swapped
    hue: design.lindeberg.base
    col: penalty
    lam: 0.05
  optimal_value_along_the_path:
    metric: objective
    x: design.lindeberg.swapped
    hue: design.lindeberg.base
    col: penalty
    lam: 0.5
