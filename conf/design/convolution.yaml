# @package design.convolution
# One filter applied to overlapping windows of correlated sequences.
_target_: raysweep.model.designs.convolution.Convolution
base: gaussian
shifts: [0, 1, 2]
correlation: 0.8
shared: true
