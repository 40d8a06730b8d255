"""Readers for users' files: tables, covariances and signals."""
