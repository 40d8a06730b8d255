# @package _global_
# Bosch's papers IV and V with full covariances: ridge on two sources, two classes and two outputs.
defaults:
  - override /design: [multi_source, mixture, iid]
  - override /penalty: ridge

design:
  multi_source:
    base: iid
    covariances: [[0.2, 3], {name: ar1, correlation: 0.8}]
  mixture:
    base: iid
    shares: [0.6, 0.4]
    covariances: [[0.2, 3], {name: ar1, correlation: 0.8}]
n: 300
ratio: 0.6
lam: "log:0.02:5:20"
metric: test_error
signal:
  values: [-1, 1]
cases:
  - {design: multi_source}
  - {design: mixture}
  - {design: iid, covariance: ar1, outputs: 2}
figures:
  ridge:
    col: design
