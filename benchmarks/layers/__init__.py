"""Convolutional and recurrent networks, timed beside PyTorch and JAX."""
