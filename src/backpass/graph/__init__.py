"""Tensors, primitives with their derivatives, tracing, backpropagation and the NumPy evaluator."""
