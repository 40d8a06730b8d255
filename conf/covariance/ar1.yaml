# @package covariance.ar1
# Correlations that decay geometrically with the distance between columns.
_target_: raysweep.model.covariances.AR1
correlation: 0.5
