"""Matplotlib figures. They do not use pyplot, so they leave no global state."""
