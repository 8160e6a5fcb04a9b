"""Networks and their layers."""

from backpass.graph.parameter import Parameter
from backpass.nn.activations import (
    GELU,
    SELU,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    Softmax,
    Softplus,
    Tanh,
)
from backpass.nn.initializers import glorot, he, lecun, normal, uniform, zeros
from backpass.nn.layers import Dense, Dropout, Sequential
from backpass.nn.module import Module

__all__ = [
    "GELU",
    "SELU",
    "Dense",
    "Dropout",
    "Identity",
    "LeakyReLU",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "glorot",
    "he",
    "lecun",
    "normal",
    "uniform",
    "zeros",
]
