"""Groups of nodes for which ONNX has one operator, which runtimes run much faster.

Each function takes the builder, a node, and a way to get any earlier node's value. It gives None
if the operator does not apply, and the primitives are then translated one by one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from backpass.formats.onnx.builder import Builder
from backpass.graph.tensor import Tensor
from backpass.graph.trace import FLOAT32

Values = Callable[[Tensor], str]


def _channels_first(onnx: Builder, kind: str, x: str, ndim: int, *more: str, **attrs: Any) -> str:
    """Runtimes cancel the transposes between one such operator and the next."""
    x = onnx.transpose(x, [0, ndim - 1, *range(1, ndim - 1)])
    return onnx.transpose(onnx.op(kind, x, *more, **attrs), [0, *range(2, ndim), 1])


def _convolution(onnx: Builder, call: Tensor, value: Values) -> str | None:
    x, kernel = call.inputs
    if 0 in (*x.shape, *kernel.shape):
        return None
    (sliding,) = (node for node in call.attrs["body"].nodes if node.op.name == "windows")
    padded: Any = sliding.inputs[0]
    before = padded.attrs["starts"][1:-1] if padded.op.name == "pad" else (0,) * (x.ndim - 2)
    lengths = zip(padded.shape[1:-1], x.shape[1:-1], before, strict=True)
    channels: Any = (x.shape[-1], kernel.shape[-2])
    # ONNX Runtime convolves in float32 only.
    data, weights = (onnx.cast(value(each), each.dtype, FLOAT32) for each in call.inputs)
    result = _channels_first(
        onnx,
        "Conv",
        data,
        x.ndim,
        onnx.transpose(weights, [x.ndim - 1, x.ndim - 2, *range(x.ndim - 2)]),
        kernel_shape=sliding.attrs["sizes"],
        strides=sliding.attrs["strides"],
        dilations=sliding.attrs["dilations"],
        pads=[*before, *(outer - inner - start for outer, inner, start in lengths)],
        group=channels[0] // channels[1],
    )
    return onnx.cast(result, FLOAT32, x.dtype)


def _softmax(onnx: Builder, call: Tensor, value: Values) -> str | None:
    sums = [node.attrs["axes"] for node in call.attrs["body"].nodes if node.op.name == "sum"]
    if len(sums) != 1 or len(sums[0]) != 1:
        return None
    return onnx.op("Softmax", value(call.inputs[0]), axis=sums[0][0])


def _activation(kind: str) -> Callable[[Builder, Tensor, Values], str | None]:
    def translate(onnx: Builder, call: Tensor, value: Values) -> str | None:
        (x,) = call.inputs
        return onnx.op(kind, value(x)) if x.dtype == FLOAT32 else None

    return translate


CALLS = {
    "backpass.graph.convolution.convolution": _convolution,
    "backpass.graph.functions.softmax_along": _softmax,
    "backpass.nn.activations.relu": _activation("Relu"),
    "backpass.nn.activations.sigmoid": _activation("Sigmoid"),
}


def max_pool(onnx: Builder, node: Tensor, value: Values) -> str | None:
    """For a `max` over sliding windows, or over the tiles that a reshape has made."""
    (patches,), axes = node.inputs, node.attrs["axes"]
    count = len(axes)
    if not (1 <= count <= 3 and node.ndim == count + 2 and node.dtype == FLOAT32):
        return None
    if patches.op.name not in ("windows", "reshape") or 0 in patches.shape:
        return None
    (x,), sizes = patches.inputs, [patches.shape[axis] for axis in axes]
    if patches.op.name == "windows":
        fits = axes == tuple(range(1 + count, 1 + 2 * count)) and x.ndim == node.ndim
        steps = {key: patches.attrs[key] for key in ("strides", "dilations")}
    elif all(isinstance(dim, int) for dim in patches.shape[1:]):
        covered = (tiles * size for tiles, size in zip(node.shape[1:], sizes, strict=False))
        fits = axes == tuple(range(2, 2 + 2 * count, 2))
        fits &= x.shape == (node.shape[0], *covered, node.shape[-1])
        steps = {"strides": sizes}
    else:
        return None
    if not fits:
        return None
    return _channels_first(onnx, "MaxPool", value(x), x.ndim, kernel_shape=sizes, **steps)
