"""Solvers that fit an estimator to one sample over a grid of λ."""
