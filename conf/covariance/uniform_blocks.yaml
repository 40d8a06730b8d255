# @package covariance.uniform_blocks
# Diagonal: one block of uniform standard deviations, repeated.
_target_: raysweep.model.covariances.UniformBlocks
block_size: 10
low: 1
high: 2
