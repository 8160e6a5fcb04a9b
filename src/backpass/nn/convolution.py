"""Convolutional layers, on channels-last input."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from backpass.errors import SettingError, ShapeError
from backpass.graph.convolution import convolve, transposed_convolution
from backpass.graph.elementwise import FLOATS, promote
from backpass.graph.parameter import Initializer, Parameter
from backpass.graph.tensor import Array
from backpass.nn.initializers import as_initializer, zeros
from backpass.nn.module import Module
from backpass.nn.sequences import check_layout, fill_padding
from backpass.nn.sliding import IMAGE, SIGNAL, Padding, Size, Sliding, counts
from backpass.settings import check_count


class _Convolution(Sliding):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: Size,
        *,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        init: str | Initializer = "glorot",
        dtype: Any = np.float32,
    ) -> None:
        self.inputs, self.outputs = check_count("inputs", inputs), check_count("outputs", outputs)
        super().__init__(size, stride, padding, dilation)
        self.groups = check_count("groups", groups)
        if inputs % groups or outputs % groups:
            raise SettingError(
                f"groups={groups} must divide both the {inputs} inputs and the {outputs} outputs."
            )
        shape = (*self.size, inputs // groups, outputs)
        self.weight: Array = Parameter(shape=shape, init=as_initializer(init), dtype=dtype)
        self.bias: Array = Parameter(shape=(outputs,), init=zeros, dtype=dtype) if bias else None

    def forward(self, x: Array, lengths: Array = None) -> Array:
        check_layout(self, x, self.layout, self.inputs)
        x = fill_padding(x, lengths)
        weighted = convolve(x, self.weight, self.stride, self.padding, self.dilation, self.groups)
        return weighted if self.bias is None else weighted + self.bias


class Conv1d(_Convolution):
    """Convolution over (n, time, channels). The weight is (size, inputs / groups, outputs).

    `padding` is a number of zeros for each end, `[(before, after)]`, `"same"`, which keeps the
    length at stride 1, or `"causal"`, which also lets no output see a later input.
    """

    layout = SIGNAL


class Conv2d(_Convolution):
    """Convolution over (n, height, width, channels).

    The weight is (*size, inputs / groups, outputs). `size`, `stride`, `dilation` and `padding` are
    each one number or one for each axis; `padding="same"` keeps the image's size at stride 1.
    """

    layout = IMAGE


class ConvTranspose2d(Module):
    """Enlarges an image: each pixel adds a window of `size`, and the windows lie `stride` apart.

    The weight is (*size, inputs, outputs). A side of n becomes (n - 1) * stride + size, less
    `padding` at each end, plus `output_padding`. So size 4, stride 2 and padding 1 double it.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: Size,
        *,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        bias: bool = True,
        init: str | Initializer = "glorot",
        dtype: Any = np.float32,
    ) -> None:
        self.inputs, self.outputs = check_count("inputs", inputs), check_count("outputs", outputs)
        self.size, self.stride = counts("size", size, 2), counts("stride", stride, 2)
        self.padding = counts("padding", padding, 2, at_least=0)
        self.output_padding = counts("output_padding", output_padding, 2, at_least=0)
        if any(map(operator.ge, self.output_padding, self.stride)):
            raise SettingError(f"output_padding must be less than the stride, which is {stride}.")
        shape = (*self.size, inputs, outputs)
        self.weight: Array = Parameter(shape=shape, init=as_initializer(init), dtype=dtype)
        self.bias: Array = Parameter(shape=(outputs,), init=zeros, dtype=dtype) if bias else None

    def forward(self, x: Array) -> Array:
        check_layout(self, x, IMAGE, self.inputs)
        axes = zip(
            x.shape[1:3], self.size, self.stride, self.padding, self.output_padding, strict=True
        )
        lengths = tuple((n - 1) * step + size - 2 * cut + more for n, size, step, cut, more in axes)
        if min(lengths) < 1:
            raise ShapeError(f"padding={self.padding} leaves nothing of images of shape {x.shape}.")
        x, kernel = promote([x, self.weight.transpose(0, 1, 3, 2)], FLOATS)
        weighted = transposed_convolution(
            x,
            kernel,
            lengths=lengths,
            stride=self.stride,
            padding=tuple((cut, cut) for cut in self.padding),
            dilation=(1, 1),
            groups=1,
        )
        return weighted if self.bias is None else weighted + self.bias
