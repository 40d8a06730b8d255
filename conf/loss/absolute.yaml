# @package loss.absolute
# The absolute residual.
_target_: raysweep.model.losses.Absolute
