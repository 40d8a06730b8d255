# @package design.gaussian
# Independent standard normal entries.
_target_: raysweep.model.designs.base.Gaussian
