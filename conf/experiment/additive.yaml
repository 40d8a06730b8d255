# @package _global_
# Lahiry and Sur's figure 1: a penalised additive model.
defaults:
  - override /design: additive

n: 200
ratio: 1.5
