# @package design.mixture
# Two classes with opposite means, separate covariances and unequal sizes.
_target_: raysweep.model.designs.groups.Mixture
base: gaussian
shares: [0.7, 0.3]
covariances: [1, [0.5, 3]]
