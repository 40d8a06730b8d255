# @package estimator.penalized
# The minimiser of the loss plus the penalty.
_target_: raysweep.solvers.estimator.Penalized
