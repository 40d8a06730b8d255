"""Designs: the distributions of the rows of X."""
