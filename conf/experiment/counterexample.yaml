# @package _global_
# Isotropic rows that are fully dependent: universality fails, and their own theory says by how much.
defaults:
  - override /design: elliptical

n: 500
ratio: 0.6
