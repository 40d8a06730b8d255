# @package _global_
# Bosch's paper I: a nearly sparse signal on the strong features, as the weak ones grow stronger.
defaults:
  - override /design: iid
  - override /covariance: strong_weak

n: 250
ratio: 2
lam: "log:0.02:3:22"
metric: prediction_risk
signal:
  values: [2, 0.1]
  weights: [0.1, 0.9]
  placement: strongest
noise:
  scale: 0.5
grid:
  covariance.strong_weak.weak: [0.01, 0.03, 0.1, 0.3, 1]
figures:
  prediction_risk:
    metric: prediction_risk
    hue: covariance.strong_weak.weak
    col: penalty
  support:
    metric: support
    hue: covariance.strong_weak.weak
    where: { penalty: lasso }
  best_risk_against_weak_variance:
    metric: prediction_risk
    x: covariance.strong_weak.weak
    xscale: log
    lam: best
