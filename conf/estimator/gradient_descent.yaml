# @package estimator.gradient_descent
# Full-batch gradient descent on the loss, from 0 and without a penalty. lam lists the iterations.
_target_: raysweep.solvers.gradient_descent.GradientDescent
step_size: null  # 0.1, or less if the eigenvalues of XᵀX/n require it
