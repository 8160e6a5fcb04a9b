"""Networks and their layers."""

from typing import TYPE_CHECKING

from backpass.graph.parameter import Parameter, Statistic
from backpass.habits import LAYER_HABITS, no_attribute
from backpass.nn.activations import (
    GELU,
    SELU,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from backpass.nn.attention import SelfAttention
from backpass.nn.augmentation import GaussianNoise, RandomShift
from backpass.nn.branches import Branches, Residual
from backpass.nn.convolution import Conv1d, Conv2d, ConvTranspose2d
from backpass.nn.embedding import Embedding
from backpass.nn.initializers import glorot, he, lecun, normal, uniform, zeros
from backpass.nn.layers import Dense, Dropout, Sequential
from backpass.nn.module import Module
from backpass.nn.normalization import BatchNorm, LayerNorm
from backpass.nn.pooling import (
    AvgPool1d,
    AvgPool2d,
    Flatten,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool1d,
    MaxPool2d,
)
from backpass.nn.recurrent import GRU, LSTM, RNN, Recurrent
from backpass.nn.sequences import LastStep, fill_padding, pad_sequences

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "SELU",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "Branches",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GaussianNoise",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Identity",
    "LastStep",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "Parameter",
    "RandomShift",
    "ReLU",
    "Recurrent",
    "Residual",
    "SelfAttention",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Statistic",
    "Tanh",
    "fill_padding",
    "glorot",
    "he",
    "lecun",
    "normal",
    "pad_sequences",
    "uniform",
    "zeros",
]

if not TYPE_CHECKING:  # A type checker would take it to mean that any name exists.

    def __getattr__(name):
        raise no_attribute("nn", name, LAYER_HABITS)
