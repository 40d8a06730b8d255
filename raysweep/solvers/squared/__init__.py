"""Solvers for the squared loss with the lasso, ridge or elastic net penalty.

In this package the objective is multiplied by n, to ‖y − Xβ‖²/2 + t‖β‖₁ + μ‖β‖²/2, where t = λa√n,
μ = λ(1 − a)n and a is the ℓ1 ratio. The code uses the letters of this formula (`X`, `y`, `beta`,
`t`, `mu`), `Xty` for Xᵀy, and `coef` for an array with one row β per λ. The support of β is the set
of its nonzero entries. A fit is certified if it passed its optimality check.
"""
