# Every key, with its default. docs/configuration.md explains them.
defaults:
  - _self_
  - design: gaussian
  - covariance: identity
  - penalty: [lasso, ridge]
  - loss: null # logistic for a two-class target, else squared
  - estimator: penalized

name: null # the experiment's name, else "study"
n: null # 500; for a table, half its rows and at most 500
p: null
ratio: null # p/n; 0.6 unless p, a table or a file gives the width
lam: null # log:0.05:5:30; with a target, log:0.001:100:30
path_name: null # λ; the axis label for an estimator of yours
intercept: null # true with a target, else false
labels: linear
outputs: 1
signal:
  values: [0, 1]
  weights: [0.5, 0.5]
  placement: null # shuffled; random for a table
  normalizer: null # n; p for a table, and where n is swept at a fixed p
  group_size: 1 # adjacent columns that share a value
  snr: null
  path: null
noise:
  law: gaussian
  scale: 1
  df: 5
  density: 0.1
  outlier_rate: 0
  outlier_scale: null
  correlation: 0
seed: 0

replicates: 400
precision: null
margin: 0.05 # or a mapping from metric to margin
metric: null # estimation_risk; test_error for a target or class labels
metrics: []
confidence: 0.95 # the level of the intervals of metrics=[coverage]
tune: [] # gcv, alo, cv
folds: 5 # of tune=cv
theory: {}
twin: null # Gaussian rows with the mean and covariance of the design
controls: true

grid: {}
cases: []
figures: {}
exponents: []

output: results
dry_run: false
ray:
  address: null
  workers: null
  batch: null
mlflow:
  uri: null
  experiment: raysweep
