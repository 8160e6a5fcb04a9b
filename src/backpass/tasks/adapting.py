"""`adapt`: continue a saved model on a little new data, without forgetting the rest.

A model's file holds no training data, so what it knew is kept by moving its weights only a little.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from backpass import nn, optim
from backpass.data.wording import counted, quote_all
from backpass.errors import DataError, SettingError
from backpass.formats.network import SavedNetwork
from backpass.graph.elementwise import log, where
from backpass.graph.tensor import Array, NDArray
from backpass.settings import check_count, check_number
from backpass.tasks.fitted import FittedModel
from backpass.tasks.media.embedder import Embedder, identity_means
from backpass.tasks.saving import as_fitted, describe
from backpass.train.trainer import Trainer

STEPS = 60
RATE = 8e-3
_SURE = 0.99
BATCH_SIZE = 32
_TINY = 1e-30

Arrays = tuple[NDArray, ...]


def adapt(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    last: int | None = None,
    rehearse: Any = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    loss: Callable[..., Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> Any:
    """A copy of `model` that has also learned from `data`.

    Args:
        model: A fitted model or an estimator; or a bare network, with arrays, `y` and a `loss`.
        y: The answers, if the data does not hold them.
        last: Train only this many layers, counted from the end.
        rehearse: Data of the kind that the model knows, with or without answers. The model is held
            to what it now says of it.
        learning_rate: As a share of the usual size of each layer's weights.
        options: How to read the data, such as `sheet=`.
    """
    rate = RATE if learning_rate is None else check_number("learning_rate", learning_rate, above=0)
    if isinstance(model, nn.Module):
        if y is None or loss is None or rehearse is not None:
            raise SettingError("For a bare network, write adapt(network, x, y, loss=...).")
        description, arrays = describe(model, data)
        adapted: Any = SavedNetwork(description["network"], arrays)
        network, inputs, wanted = adapted, data, y
    else:
        if loss is not None:
            raise SettingError("A fitted model has a loss of its own, so leave out loss=.")
        description, arrays = as_fitted(model).to_saved()
        adapted = FittedModel.from_saved(description, arrays)
        inputs, wanted = _examples(adapted, adapted.encoder.read(data, **options), y)
        adapted.training["adapted_rows"] = len(wanted)
        adapted.training.pop("score", None)
        if adapted.task == "classes":
            if learning_rate is None and rehearse is None:
                # Nothing speaks for the classes that are absent, so their loss is kept small.
                rate *= wanted.any(0).sum() / sum(map(len, adapted.target.classes))
            wanted = _corrected(adapted.network(*inputs), wanted)
        if rehearse is not None:
            old = adapted.encoder.inputs(adapted.encoder.read(rehearse, **options))
            inputs, wanted = _with_rehearsal(adapted.network, inputs, wanted, old, seed)
        loss = _cross_entropy if adapted.task == "classes" else _scaled_error(wanted)
        network = _KeepingGaps(adapted.network)
        inputs = (*map(np.nan_to_num, inputs), *map(np.isnan, inputs))

    saved = getattr(adapted, "network", adapted)
    parameters = saved.parameters()
    trainable = [name for name in description["network"]["arrays"] if parameters[name].trainable]
    chosen = _last_layers(trainable, parameters, last)
    saved.freeze().unfreeze(*chosen)
    _train(network, loss, inputs, wanted, epochs, rate, seed)
    saved.unfreeze(*trainable)
    return adapted


def _examples(model: FittedModel, data: Any, y: Any) -> tuple[Arrays, NDArray]:
    """The inputs of the rows that have answers, and the outputs that are wanted of them."""
    if isinstance(model, Embedder):
        inputs, identities = model.labelled(data, y)
        means = identity_means(model.network(*inputs), identities)
        return inputs, means / np.linalg.norm(means, axis=1, keepdims=True)
    inputs = model.encoder.inputs(data)
    truth = model.truth(data, y, len(inputs[0]))
    if truth.unseen:
        raise DataError(
            f"The model has no class {quote_all(list(truth.unseen))}. Adapting cannot add one, so "
            "train a new model on the old and new data together."
        )
    wanted = truth.values[truth.present]
    if model.task == "classes":
        wanted = wanted[..., None] == np.arange(max(map(len, model.target.classes)))
    return tuple(x[truth.present] for x in inputs), wanted.astype(np.float64)


def _corrected(probabilities: NDArray, is_right: NDArray) -> NDArray:
    """The least change that makes the model sure and right. Where it is so, nothing changes."""
    others = probabilities * (1 - is_right)
    doubt = others.sum(-1, keepdims=True)
    others *= np.minimum(1, (1 - _SURE) / (doubt + _TINY))
    return others + is_right * (1 - others.sum(-1, keepdims=True))  # type: ignore[no-any-return]


def _with_rehearsal(
    network: nn.Module, inputs: Arrays, wanted: NDArray, old: Arrays, seed: int
) -> tuple[Arrays, NDArray]:
    """As many old rows as the steps will need, and the new ones repeated to equal them."""
    count = max(STEPS * BATCH_SIZE // 2, len(wanted))
    rng = np.random.default_rng(check_count("seed", seed, at_least=0))
    known = np.resize(rng.permutation(len(old[0])), count)
    new, old = np.resize(np.arange(len(wanted)), count), tuple(x[known] for x in old)
    both = tuple(np.concatenate([x[new], before]) for x, before in zip(inputs, old, strict=True))
    return both, np.concatenate([wanted[new], network(*old)])


class _KeepingGaps(nn.Module):
    """A trainer refuses NaN, so a table's gaps reach it as masks, after the arrays themselves."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def forward(self, *arrays: Array) -> Array:
        pairs = zip(arrays, arrays[len(arrays) // 2 :], strict=False)
        inputs = (where(gap > 0, math.nan, x) if x.dtype.kind == "f" else x for x, gap in pairs)
        return self.network(*inputs)


def _cross_entropy(probabilities: Array, wanted: Array) -> Array:
    return -(wanted * log(probabilities + _TINY)).sum((1, 2))


def _scaled_error(wanted: NDArray) -> Callable[[Array, Array], Array]:
    spread = np.where(np.ptp(wanted, 0) > 0, wanted.std(0), np.abs(wanted[0]))
    scale = 1 / np.where(spread > 0, spread, 1)
    return lambda outputs, targets: (((outputs - targets) * scale) ** 2).sum(1)


def _last_layers(
    names: Sequence[str], parameters: Mapping[str, nn.Parameter], last: int | None
) -> Sequence[str]:
    """`names` are in order of use. A layer starts at a weight, and runs to the next one."""
    if not names:
        raise SettingError("Every parameter of this model is frozen, so it cannot be adapted.")
    if last is None:
        return names
    starts = [at for at, name in enumerate(names) if name.rpartition(".")[2] == "weight"]
    starts = starts or [at for at, name in enumerate(names) if len(parameters[name].shape) > 1]
    if check_count("last", last) > len(starts):
        raise SettingError(f"The model has {counted(len(starts), 'layer')} to train, not {last}.")
    return names[starts[-last] :]


def _train(
    network: nn.Module, loss: Any, x: Any, y: Any, epochs: int | None, rate: float, seed: int
) -> None:
    batches = math.ceil(len(y) / BATCH_SIZE) or 1
    epochs = math.ceil(STEPS / batches) if epochs is None else check_count("epochs", epochs)
    trained = {name: each.value for name, each in network.parameters().items() if each.trainable}
    sizes = {name: float(np.sqrt(np.mean(np.square(value)))) for name, value in trained.items()}
    rates = {name: rate * (size or max(sizes.values()) or 1) for name, size in sizes.items()}
    optimizer = optim.Adam(rate, rates=rates, schedule=optim.linear_decay(epochs * batches))
    Trainer(network, loss, optimizer, batch_size=BATCH_SIZE, seed=seed).train(x, y, epochs)
