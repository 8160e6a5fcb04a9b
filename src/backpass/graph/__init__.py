"""Tensors, primitives with their derivatives, tracing, backpropagation and the NumPy evaluator."""

# Operators, NumPy calls and model files find operations by name, so all must be registered.
from backpass.graph import convolution, fixed_point, numpy_maths, numpy_shapes  # noqa: F401
