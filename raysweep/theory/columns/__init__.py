"""Implementations of `ColumnSide`, one for each covariance structure."""
