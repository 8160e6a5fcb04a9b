"""Removing the weights and units that a network can do without."""
