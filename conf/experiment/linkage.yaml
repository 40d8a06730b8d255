# @package _global_
# Lahiry and Sur's section II-C: genotypes with linkage disequilibrium, and rare and common alleles.
defaults:
  - override /design: gwas

n: 300
ratio: 0.6
lam: "log:0.02:2:20"
design:
  gwas:
    whiten: false
    frequencies: [0.6, 0.4]
    emission: [[0.05, 0.9], [0.02, 0.3], [0.1, 0.95], [0.05, 0.6], [0.02, 0.8]]
    stay: [0.95, 0.9, 0.95, 0.7, 0.95]
signal:
  values: [0, 4]
  weights: [0.8, 0.2]
