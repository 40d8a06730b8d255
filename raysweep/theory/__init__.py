"""Asymptotic predictions for Gaussian rows, computed as solutions of fixed-point equations."""
