# @package _global_
# How large may the blocks be? The functional design, from single entries to whole rows.
defaults:
  - override /design: functional
  - override /covariance: uniform_blocks

n: 500
ratio: 0.6
grid:
  design.functional.block_size: [1, 3, 10, 30, 60, 100, 300]
figures:
  gap_against_block_size:
    kind: gaps
    x: design.functional.block_size
    xscale: log
    lam: 0.05
    reference: twin
