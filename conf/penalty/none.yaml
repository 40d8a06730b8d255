# @package penalty.none
# The unpenalised fit, at the single value lam = 0.
_target_: raysweep.model.penalties.NoPenalty
