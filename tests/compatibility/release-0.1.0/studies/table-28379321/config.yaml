name: table
n: 24
p: 12
ratio: null
lam:
- 0.1
- 1
labels: sign
outputs: 1
signal:
  values:
  - 0
  - 1
  weights:
  - 0.5
  - 0.5
  placement: shuffled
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
replicates: 4
precision: null
margin: 0.05
metric: null
metrics: []
controls: true
cases: []
output: ../release-0.1.0
dry_run: false
ray:
  address: null
  workers: 0
  batch: null
mlflow:
  uri: 'off'
  experiment: raysweep
design:
  table:
    _target_: raysweep.model.designs.table.Table
    path: table.csv
    columns: null
    drop: []
    missing: refuse
    header: null
    separator: null
    decimal: null
    skip: 0
covariance:
  identity:
    _target_: raysweep.model.covariances.Identity
penalty:
  ridge:
    _target_: raysweep.model.penalties.Ridge
loss:
  logistic:
    _target_: raysweep.model.losses.Logistic
estimator:
  penalized:
    _target_: raysweep.solvers.estimator.Penalized
