import itertools

import numpy as np
import pytest

import backpass as bp


def direct_convolution(x, kernel, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    (high, wide, channels, outputs), each = kernel.shape, kernel.shape[-1] // groups
    rows = (x.shape[1] - (high - 1) * dilation - 1) // stride + 1
    columns = (x.shape[2] - (wide - 1) * dilation - 1) // stride + 1
    out = np.zeros((len(x), rows, columns, outputs))
    for i, j, u, v, o in itertools.product(*map(range, (rows, columns, high, wide, outputs))):
        pixel = x[:, i * stride + u * dilation, j * stride + v * dilation]
        first = o // each * channels
        out[:, i, j, o] += pixel[:, first : first + channels] @ kernel[u, v, :, o]
    return out


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize(("dilation", "groups"), [(1, 1), (2, 2), (3, 4)])
@pytest.mark.parametrize("window", [(1, 1), (3, 2)])
def test_value_and_both_gradients(rng, stride, dilation, groups, window):
    x, kernel = rng.normal(size=(2, 8, 7, 4)), rng.normal(size=(*window, 4 // groups, 4))
    options = (stride, [(1, 2), (0, 1)], dilation, groups)
    expected = direct_convolution(x, kernel, *options)
    np.testing.assert_allclose(bp.convolve(x, kernel, *options), expected, atol=1e-12)

    # It is linear in each argument, so <delta, conv(x, k)> = <gradient, x> for any x.
    delta, other_x, other_kernel = (rng.normal(size=a.shape) for a in (expected, x, kernel))
    gradients = bp.grad(lambda x, k: (bp.convolve(x, k, *options) * delta).sum(), (0, 1))(x, kernel)
    by_x = (direct_convolution(other_x, kernel, *options) * delta).sum()
    by_kernel = (direct_convolution(x, other_kernel, *options) * delta).sum()
    assert (gradients[0] * other_x).sum() == pytest.approx(by_x)
    assert (gradients[1] * other_kernel).sum() == pytest.approx(by_kernel)


def test_the_input_delta_of_a_wide_unpadded_convolution(rng):
    x, kernel = rng.normal(size=(2, 7, 6, 2)), rng.normal(size=(4, 3, 1, 24))
    bp.check_gradient(lambda x: bp.convolve(x, kernel, padding=[(1, 0), (0, 0)], groups=2), x)


def test_windows_match_numpy_and_have_first_and_second_derivatives(rng):
    x = rng.normal(size=(2, 9, 3))
    expected = np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2].swapaxes(2, 3)
    np.testing.assert_array_equal(bp.windows(x, [3], 2), expected)

    def cost(x):
        return bp.sin(bp.windows(x, [3], 2)).sum()

    bp.check_gradient(cost, x)
    bp.check_gradient(bp.grad(cost), x)


def test_a_window_larger_than_the_input_is_refused():
    with pytest.raises(bp.ShapeError, match="does not fit in an input"):
        bp.convolve(np.zeros((1, 2, 1)), np.zeros((3, 1, 1)))


@pytest.mark.parametrize(("size", "padding"), [((14, 11), 1), ((14, 10), 0)])
def test_winograd_tiles_give_the_direct_sum(rng, size, padding):
    def cost(x, kernel):
        out = bp.convolve(x, kernel, padding=padding)
        return bp.sin(0.01 * out).sum(), out

    x, kernel = rng.normal(size=(11, *size, 50)), rng.normal(size=(3, 3, 50, 49))
    gradient, narrow = (
        bp.grad(cost, (0, 1), has_aux=True),
        [a.astype(np.float32) for a in (x, kernel)],
    )
    assert bp.stages(gradient, *narrow).plan.count("contract 6 x 6 x 50 x 49 over 11") == 1
    (got, out), (expected, direct) = bp.jit(gradient)(*narrow), gradient(x, kernel)
    for ours, wanted in zip((*got, out), (*expected, direct), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=3e-5 * wanted.std())
