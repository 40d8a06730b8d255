"""Cells, control variates, and the simulation of one batch of replicates."""
