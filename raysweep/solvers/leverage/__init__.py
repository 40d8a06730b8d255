"""The leverage of each row along a fitted path, from which GCV, ALO and the intervals follow.

Letters follow docs/inference.md. At a fit with the active columns A, the weights w = loss″ and
the shift μ = nλ(1 − a), the Hessian is H = X_AᵀWX_A + μI, and q_i = x_iAᵀH⁻¹x_iA. An intercept is
one more active column, without a shift.
"""
