"""Implementations of `RowSide`, one for each combination of a loss family and a label type."""
