# @package design.multi_source
# Groups of rows, each with its size, covariance and noise level.
_target_: raysweep.model.designs.groups.MultiSource
base: gaussian
shares: [0.7, 0.3]
covariances: [1, [0.2, 3]]
noise_scales: [0.5, 1]
