"""Convolutional layers, on channels-last input."""

from __future__ import annotations

from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.graph.convolution import convolve
from backpass.graph.parameter import Initializer, Parameter
from backpass.graph.tensor import Array
from backpass.nn.initializers import as_initializer, zeros
from backpass.nn.sequences import check_layout, fill_padding
from backpass.nn.sliding import IMAGE, SIGNAL, Padding, Size, Sliding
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
