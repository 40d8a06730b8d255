# @package covariance.strong_weak
# Diagonal: a fraction of high-variance columns, and low variance elsewhere.
_target_: raysweep.model.covariances.StrongWeak
share: 0.2
strong: 1
weak: 0.1
