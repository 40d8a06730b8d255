# @package _global_
# Lahiry and Sur's open question: how fast may the block size d = n^a grow with n?
# d/n stays below 0.07, because the gap is a power law only to first order in d/n.
defaults:
  - override /design: functional
  - override /penalty: ridge

design:
  functional:
    block_size: 1
n: [200, 400, 800]
ratio: 0.6
lam: 0.05
replicates: 500
grid:
  design.functional.block_exponent: [0.3, 0.4, 0.5]
exponents: [design.functional.block_size - 2, n]
figures:
  gap_against_relative_block_size:
    kind: gaps
    x: design.functional.block_fraction
    hue: design.functional.block_exponent
    reference: twin
    xscale: log
