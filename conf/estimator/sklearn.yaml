# @package estimator.sklearn
# A scikit-learn estimator with coef_, in place of the loss and the penalty.
_target_: raysweep.solvers.scikit.Sklearn
model: null
parameter: auto # alpha if the estimator has it; null fits the estimator once, as it is
factor: 1
lam_power: 1
n_power: 0
params: {}
