# @package _global_
# Linear fits to labels that are not linear in the score: a rectified link, and Poisson counts.
defaults:
  - override /design: iid

n: 300
ratio: 0.6
lam: "log:0.05:5:20"
intercept: true
replicates: 256
signal:
  values: [0, 3]
  weights: [0.8, 0.2]
grid:
  labels: [raysweep.model.links.draw_rectified_labels, raysweep.model.links.draw_count_labels]
