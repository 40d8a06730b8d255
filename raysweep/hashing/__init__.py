"""Ids of cells, predictions, studies and random streams."""
