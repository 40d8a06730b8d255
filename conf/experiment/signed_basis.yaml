# @package _global_
# Lahiry and Sur's section II-C: discrete blocks, uncorrelated but dependent.
defaults:
  - override /design: signed_basis

n: 400
ratio: 0.75
