# @package penalty.lasso
# The l1 norm.
_target_: raysweep.model.penalties.Lasso
