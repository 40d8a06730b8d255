"""Computes the missing replicates and predictions as tasks, and stores their results."""
