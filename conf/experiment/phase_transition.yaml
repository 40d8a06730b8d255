# @package _global_
# Bosch's paper I: where noiseless basis pursuit recovers the signal, with the Donoho-Tanner curve.
defaults:
  - override /design: iid
  - override /penalty: lasso

p: 200
n: [20, 40, 60, 80, 100, 120, 140, 160, 180]
lam: 0
replicates: 128
metric: recovery
metrics: [recovery]
controls: false
signal:
  normalizer: n
noise:
  scale: 0
grid:
  signal.weights:
    - [0.99, 0.01]
    - [0.975, 0.025]
    - [0.95, 0.05]
    - [0.9, 0.1]
    - [0.85, 0.15]
    - [0.8, 0.2]
    - [0.75, 0.25]
    - [0.7, 0.3]
    - [0.6, 0.4]
    - [0.5, 0.5]
    - [0.4, 0.6]
    - [0.3, 0.7]
figures:
  recovery:
    kind: map
    metric: recovery
    x: n
    y: signal.weights
    curve: donoho_tanner
