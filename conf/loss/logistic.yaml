# @package loss.logistic
# The logistic loss, for class labels.
_target_: raysweep.model.losses.Logistic
