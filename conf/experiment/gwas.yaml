# @package _global_
# Lahiry and Sur's figure 3: regression on whitened genotypes.
defaults:
  - override /design: gwas

n: 400
ratio: 0.75
