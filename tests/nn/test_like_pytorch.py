"""Outputs and gradients of compiled code beside PyTorch's, on seeded random configurations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass as bp
from backpass import losses, nn, optim

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[bench]"')
functional = torch.nn.functional


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def draw(rng, low, high, count=None):
    return rng.integers(low, high + 1, count).tolist()


def channels_first(function):
    return lambda weights, x: function(weights, x.movedim(-1, 1)).movedim(1, -1)


def randomise(layer, rng):
    """Give the layer float64 weights, and return PyTorch's copies of them."""
    for parameter in layer.astype(np.float64).parameters().values():
        parameter.assign(rng.uniform(-1 if parameter.trainable else 0.5, 1, parameter.shape))
    own = layer.parameters().items()
    return {path: torch.tensor(each.value, requires_grad=each.trainable) for path, each in own}


def compare(layer, reference, x, rng, call=lambda layer, x: layer(x)):
    weights, given = randomise(layer, rng), torch.tensor(x, requires_grad=x.dtype.kind == "f")
    expected = reference(weights, given)
    delta = rng.normal(size=expected.shape)
    expected.backward(torch.tensor(delta))

    def cost(layer, x, delta):
        outputs = call(layer, x)
        return (outputs * delta).sum(), outputs

    argnums = (0, 1) if given.requires_grad else (0,)
    (by_weight, *by_x), outputs = bp.jit(bp.grad(cost, argnums, has_aux=True))(layer, x, delta)
    assert_allclose(outputs, expected.detach().numpy(), atol=1e-9, strict=True)
    assert set(by_weight) == {path for path, each in weights.items() if each.requires_grad}
    for path, gradient in by_weight.items():
        assert_allclose(gradient, weights[path].grad, atol=1e-9, err_msg=path)
    for gradient in by_x:
        assert_allclose(gradient, given.grad, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("axes", [1, 2])
def test_convolution(rng, axes):
    groups = draw(rng, 1, 3)
    inputs, outputs = groups * draw(rng, 1, 6), groups * draw(rng, 1, 7)
    size, dilation = draw(rng, 1, 4, axes), draw(rng, 1, 2, axes)
    same = rng.random() < 0.3
    stride, padding = (1, "same") if same else (draw(rng, 1, 3, axes), draw(rng, 0, 3, axes))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}

    def reference(weights, x):
        kernel = weights["weight"].movedim((-1, -2), (0, 1))
        return getattr(functional, f"conv{axes}d")(x, kernel, weights["bias"], **options)

    layer = getattr(nn, f"Conv{axes}d")(inputs, outputs, size, **options)
    x = rng.normal(size=(draw(rng, 1, 5), *draw(rng, 7, 13, axes), inputs))
    compare(layer, channels_first(reference), x, rng)


@pytest.mark.parametrize("inputs", [3, 40])
def test_transposed_convolution(rng, inputs):
    size, stride, outputs = draw(rng, 1, 5, 2), draw(rng, 1, 3, 2), draw(rng, 1, 7)
    more = [draw(rng, 0, each - 1) for each in stride]
    options = {"stride": stride, "padding": draw(rng, 0, 1, 2), "output_padding": more}

    def reference(weights, x):
        kernel = weights["weight"].movedim((-2, -1), (0, 1))
        return functional.conv_transpose2d(x, kernel, weights["bias"], **options)

    x = rng.normal(size=(draw(rng, 1, 5), *draw(rng, 3, 6, 2), inputs))
    compare(nn.ConvTranspose2d(inputs, outputs, size, **options), channels_first(reference), x, rng)


@pytest.mark.parametrize("name", ["MaxPool1d", "MaxPool2d", "AvgPool1d", "AvgPool2d"])
def test_pooling(rng, name):
    axes = int(name[-2])
    size, overlap = draw(rng, 2, 3, axes), rng.random() < 0.5
    options = {"stride": draw(rng, 1, 3, axes) if overlap else None, "padding": draw(rng, 0, 1)}
    theirs = getattr(torch.nn, name)(size, **options)
    x = rng.normal(size=(3, *draw(rng, 5, 11, axes), draw(rng, 1, 20)))
    compare(getattr(nn, name)(size, **options), channels_first(lambda _, x: theirs(x)), x, rng)


def test_global_pooling_and_flattening(rng):
    def reference(_, x):
        positions = x.flatten(1, -2)
        return torch.cat([positions.amax(1), positions.mean(1), x.flatten(1)], -1)

    layer = nn.Branches(nn.GlobalMaxPool(), nn.GlobalAvgPool(), nn.Flatten())
    compare(layer, reference, rng.normal(size=draw(rng, 2, 9, draw(rng, 3, 4))), rng)


def test_layer_norm_in_a_residual_block(rng):
    x = rng.normal(size=draw(rng, 2, 20, draw(rng, 2, 3)))

    def reference(weights, x):
        return x + functional.layer_norm(x, x.shape[-1:], *weights.values())

    compare(nn.Residual(nn.LayerNorm(x.shape[-1])), reference, x, rng)


def test_embedding(rng):
    count, features = draw(rng, 1, 20, 2)
    x = rng.integers(0, count, draw(rng, 1, 9, 2))
    layer = nn.Embedding(count, features)
    compare(layer, lambda weights, x: functional.embedding(x, weights["weight"]), x, rng)


def test_batch_norm_in_training_and_after(rng):
    x, y = rng.normal(3, 2, size=(2, *draw(rng, 2, 9, draw(rng, 2, 4))))
    width = x.shape[-1]
    model = nn.Sequential(nn.Dense(width, width), nn.BatchNorm(width, momentum=0.3))
    weights = randomise(model, rng)

    def reference(weights, x, training=False):
        weight, bias, gain, shift, mean, variance = weights.values()
        inner = (x @ weight + bias).movedim(-1, 1)
        outputs = functional.batch_norm(inner, mean, variance, gain, shift, training, 0.3)
        return outputs.movedim(1, -1)

    errors = reference(weights, torch.tensor(x), training=True) - torch.tensor(y)
    (errors.square().sum() / len(x)).backward()
    bp.Trainer(model, losses.squared_error, optim.SGD(1.0)).train(x, y)
    for path, theirs in weights.items():
        expected = theirs if theirs.grad is None else (theirs - theirs.grad).detach()
        assert_allclose(model.parameters()[path].value, expected, atol=1e-9, err_msg=path)
    compare(model, reference, x, rng)


def recurrent_weights(layer, weights):
    """By PyTorch's names. It has a second bias for every gate, where only one matters."""
    named = {}
    for position in range(len(layer.cells)):
        own = {path.split(".")[2]: x for path, x in weights.items() if f".{position}." in path}
        depth, backward = divmod(position, 1 + layer.bidirectional)
        second = own.get("recurrent_bias", own["bias"][:0])
        parts = {
            "weight_ih": own["weight"].T,
            "weight_hh": own["recurrent"].T,
            "bias_ih": own["bias"],
            "bias_hh": functional.pad(second, (len(own["bias"]) - len(second), 0)),
        }
        named |= {f"{name}_l{depth}{'_reverse' * backward}": x for name, x in parts.items()}
    return named


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_with_states_and_unequal_lengths(rng, name):
    inputs, units, rows, steps = draw(rng, 1, 9, 4)
    layers, bidirectional = draw(rng, 1, 2), bool(draw(rng, 0, 1))
    layer = getattr(nn, name)(inputs, units, layers=layers, bidirectional=bidirectional)
    theirs = getattr(torch.nn, name)(inputs, units, layers, bidirectional=bidirectional).double()
    lengths = rng.integers(1, steps + 1, rows)
    start = rng.normal(size=(1 + (name == "LSTM"), rows, len(layer.cells), units))

    def as_state(parts):
        return tuple(parts) if name == "LSTM" else parts[0]

    def reference(weights, x):
        rnn = torch.nn.utils.rnn
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        given = packed, as_state(torch.tensor(start).transpose(1, 2))
        outputs, end = torch.func.functional_call(theirs, recurrent_weights(layer, weights), given)
        outputs, _ = rnn.pad_packed_sequence(outputs, batch_first=True, total_length=steps)
        ends = [part.transpose(0, 1) for part in (end if name == "LSTM" else [end])]
        return torch.cat([each.flatten(1) for each in (outputs, *ends)], 1)

    def call(layer, x):
        outputs, end = layer(x, lengths, state=as_state(start), return_state=True)
        ends = end if name == "LSTM" else [end]
        return bp.concatenate([each.reshape(rows, -1) for each in (outputs, *ends)], 1)

    compare(layer, reference, rng.normal(size=(rows, steps, inputs)), rng, call)


def test_self_attention_with_unequal_lengths(rng):
    heads, width, rows, steps = draw(rng, 1, 5, 4)
    causal, lengths = bool(draw(rng, 0, 1)), rng.integers(1, steps + 1, rows)
    theirs = torch.nn.MultiheadAttention(heads * width, heads, batch_first=True).double()
    padding = torch.tensor(np.arange(steps) >= lengths[:, None])
    later = torch.ones(steps, steps, dtype=bool).triu(1) & causal

    def reference(weights, x):
        names = ["in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"]
        own = {name: each.t() for name, each in zip(names, weights.values(), strict=True)}
        masks = {"key_padding_mask": padding, "attn_mask": later}
        return torch.func.functional_call(theirs, own, (x, x, x), masks)[0] * ~padding[..., None]

    layer = nn.SelfAttention(heads * width, heads, causal=causal)
    x = rng.normal(size=(rows, steps, heads * width))
    compare(layer, reference, x, rng, lambda layer, x: layer(x, lengths))


def test_triplet_loss(rng):
    def reference(_, x):
        return functional.triplet_margin_loss(*x, margin=0.5, eps=0, reduction="none")

    x = rng.normal(size=(3, *draw(rng, 2, 20, 2)))
    compare(nn.Identity(), reference, x, rng, lambda _, x: losses.triplet(*x, margin=0.5))
