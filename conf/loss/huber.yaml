# @package loss.huber
# Squared up to delta, and linear beyond it.
_target_: raysweep.model.losses.Huber
delta: 1
