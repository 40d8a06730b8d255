# @package loss.hinge
# The hinge loss, for class labels.
_target_: raysweep.model.losses.Hinge
