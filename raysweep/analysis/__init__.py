"""Means, standard errors, confidence bands, verdicts and the stopping rule."""
