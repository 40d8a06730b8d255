# @package covariance.identity
# The identity.
_target_: raysweep.model.covariances.Identity
