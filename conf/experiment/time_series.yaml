# @package _global_
# Bosch's outlook, section 5.1: correlation between rows raises the risk, and the twin keeps it.
defaults:
  - override /design: time_series

design:
  time_series:
    base: iid
n: 200
ratio: 1.5
lam: "log:0.05:3:20"
signal:
  values: [0, 2]
  weights: [0.75, 0.25]
noise:
  scale: 0.5
grid:
  design.time_series.correlation: [0, 0.6, 0.9]
figures:
  correlation:
    hue: design.time_series.correlation
    col: penalty
