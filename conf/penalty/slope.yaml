# @package penalty.slope
# The sorted l1 norm, with Benjamini-Hochberg weights at the level q.
_target_: raysweep.model.penalties.Slope
q: 0.1
