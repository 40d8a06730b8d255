# @package _global_
# Dependence in sliding bands of growing width, with no independent blocks.
defaults:
  - override /design: banded

n: 500
ratio: 0.6
grid:
  design.banded.bandwidth: [1, 3, 10, 30, 100, 300]
figures:
  gap_against_bandwidth:
    kind: gaps
    x: design.banded.bandwidth
    xscale: log
    lam: 0.05
    reference: twin
