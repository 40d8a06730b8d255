# @package covariance.file
# p variances, or a p by p matrix, from a file.
_target_: raysweep.model.covariances.read_covariance
path: null
