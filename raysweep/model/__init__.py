"""The statistical model: designs, covariances, signals, noise, losses and penalties.

Formulas and variable names use the notation of docs/theory.md: X is the n × p design matrix, β0 the
true coefficient vector, b = √n β0, Σ the covariance of a row and ξ the noise.
"""
