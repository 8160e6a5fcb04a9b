"""Winograd's method for 3x3 convolutions: 36 multiplications for a 4x4 tile, in place of 144.

Tiles of the image and the kernel are taken to their values at six points, multiplied there, and
brought back (Lavin and Gray, 2016). Every stage is an ordinary contraction, so this is only a
rewrite of the graph. Its rounding error is a few times that of the direct sum.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from backpass.graph.elementwise import where
from backpass.graph.graph import Graph, rebuilt
from backpass.graph.indexing import iota
from backpass.graph.primitive import constant
from backpass.graph.reductions import CONTRACT, einsum, split_subscripts
from backpass.graph.tensor import NDArray, Tensor, resolve
from backpass.graph.trace import FLOAT32, Trace
from backpass.graph.views import PAD, pad
from backpass.graph.windows import WINDOWS, windows

_TAPS, _TILE, _SPAN = 3, 4, 6
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
"""With infinity, the six points. These keep the transforms well conditioned."""
_FEWEST_CHANNELS = 24
_FEWEST_CHANNELS_FOR_A_GRADIENT = 48
"""A kernel's gradient needs the transformed image kept, which costs as much as a narrow layer."""
_FEWEST_TILES = 64
_MOST_WASTE = 1.4


def use_winograd(graph: Graph, capacity: int) -> Graph:
    def visit(node: Tensor, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor:
        node = rebuilt(node, operands, attrs)
        return _rewritten(node) if node.op is CONTRACT and _pays(node, capacity) else node

    with Trace(FLOAT32):
        return Graph(graph.inputs, graph.interpret(graph.inputs, visit))


def _pays(product: Tensor, capacity: int) -> bool:
    patches, other = product.inputs
    plain = {"sizes": (_TAPS, _TAPS), "strides": (1, 1), "dilations": (1, 1)}
    if patches.op is not WINDOWS or patches.attrs != plain or product.dtype != FLOAT32:
        return False
    left, right, result = split_subscripts(product.attrs["subscripts"])
    outputs = set(right) - set(left)
    if len(left) != 6 or len(outputs) != 1:
        return False
    samples, height, width, _, _, channels = resolve(patches.shape, capacity)
    tiles = -(-height // _TILE) * -(-width // _TILE)
    places, taps = {*left[:3], *outputs}, {*left[3:], *outputs}
    forward, gradient = (
        (set(right), set(result)) == pair for pair in ((taps, places), (places, taps))
    )
    fewest = _FEWEST_CHANNELS if forward else _FEWEST_CHANNELS_FOR_A_GRADIENT
    return (
        (forward or gradient)
        and min(channels, resolve(other.shape, 1)[right.index(min(outputs))]) >= fewest
        and samples * tiles >= _FEWEST_TILES
        and tiles * _TILE**2 <= _MOST_WASTE * height * width
    )


def _powers(count: int) -> NDArray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


def _as_graph(matrix: NDArray) -> Tensor:
    position = iota(matrix.shape, 0) * matrix.shape[1] + iota(matrix.shape, 1)
    tensor = constant(0, matrix.shape, FLOAT32)
    for index in np.flatnonzero(abs(matrix) > 1e-12).tolist():
        tensor = where(position == index, float(matrix.flat[index]), tensor)
    return tensor


def _extended(x: Tensor, height: int, width: int) -> Any:
    """`x` with zeros below and to the right, up to this size."""
    shape = (x.shape[0], height, width, x.shape[3])
    if x.op is PAD and shape != x.shape:
        return PAD.node(*x.inputs, **{**x.attrs, "shape": shape})
    _, rows, columns, _ = resolve(x.shape, 1)
    return (
        x
        if shape == x.shape
        else pad(x, [(0, 0), (0, height - rows), (0, width - columns), (0, 0)])
    )


def _rewritten(product: Tensor) -> Any:
    """Subscripts: a, b are points; x, y tiles; u, v positions in a tile or kernel."""
    patches, other = product.inputs
    left, right, result = split_subscripts(product.attrs["subscripts"])
    (output,) = set(right) - set(left)
    places, taps = left[:3] + output, left[3:] + output
    _, height, width, *_ = resolve(patches.shape, 1)
    down, across = -(-height // _TILE), -(-width // _TILE)
    of_image = _as_graph(np.linalg.inv(_powers(_SPAN)).T)
    of_kernel, of_tile = _as_graph(_powers(_TAPS)), _as_graph(_powers(_TILE))

    image = _extended(patches.inputs[0], down * _TILE + _TAPS - 1, across * _TILE + _TAPS - 1)
    rows = einsum("nxuwc,au->naxwc", windows(image, [_SPAN], _TILE), of_image)
    tiles = windows(rows.transpose(0, 3, 1, 2, 4), [_SPAN], _TILE)
    spectrum = einsum("nyvaxc,bv->abnxyc", tiles, of_image)

    if set(right) == set(taps):
        kernel = einsum(f"{right}->{taps}", other)
        weights = einsum("avco,bv->abco", einsum("uvco,au->avco", kernel, of_kernel), of_kernel)
        sums = einsum("abnxyc,abco->abnxyo", spectrum, weights)
        out = einsum("nxubyo,bv->nxuyvo", einsum("abnxyo,au->nxubyo", sums, of_tile), of_tile)
        out = out.reshape(out.shape[0], down * _TILE, across * _TILE, -1)[:, :height, :width]
        return einsum(f"{places}->{result}", out)
    delta = _extended(einsum(f"{right}->{places}", other), down * _TILE, across * _TILE)
    delta = delta.reshape(delta.shape[0], down, _TILE, across, _TILE, -1)
    spread = einsum("naxyvo,bv->abnxyo", einsum("nxuyvo,au->naxyvo", delta, of_tile), of_tile)
    sums = einsum("abnxyc,abnxyo->abco", spectrum, spread)
    kernel = einsum("ubco,bv->uvco", einsum("abco,au->ubco", sums, of_kernel), of_kernel)
    return einsum(f"{taps}->{result}", kernel)
