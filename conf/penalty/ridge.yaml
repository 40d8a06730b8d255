# @package penalty.ridge
# Half the squared l2 norm.
_target_: raysweep.model.penalties.Ridge
