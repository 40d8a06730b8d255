"""Loading and validation of user-defined designs, penalties, losses and metrics."""
