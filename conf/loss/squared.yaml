# @package loss.squared
# Half the squared residual.
_target_: raysweep.model.losses.Squared
