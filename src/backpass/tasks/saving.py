"""`save` and `load`."""

from __future__ import annotations

from typing import Any

from backpass.errors import ModelFileError, SettingError
from backpass.formats.model_file import PathLike, read_model_file, write_model_file
from backpass.formats.network import SavedNetwork, describe_network, load_weights
from backpass.nn.module import Module, as_network_array


def save(model: Module, path: PathLike, *, example: Any = None) -> None:
    """Write a network to one safetensors file. An earlier file survives any failure.

    The file holds the weights and the inference graph. `example`, a batch of input, is needed
    only if the network has never been trained or called and does not start with `Dense`.
    """
    if not isinstance(model, Module):
        raise SettingError(f"Write bp.save(model, path): {model!r} is not a model.")
    specs = model.input_specs()
    if example is not None:
        batches = example if isinstance(example, tuple) else (example,)
        specs = [
            (x.shape[1:], x.dtype) for x in (as_network_array(x, model.dtype) for x in batches)
        ]
    network, arrays = describe_network(model, specs)
    write_model_file(path, {"network": network}, arrays)


def load(path: PathLike, *, like: Module | None = None) -> Any:
    """Read a model file. No code in it is run, and none of the author's classes are needed.

    With `like`, the weights go into that network, which is returned and can be trained further.
    """
    description, arrays = read_model_file(path)
    try:
        if like is not None:
            load_weights(like, description["network"], arrays)
            return like
        return SavedNetwork(description["network"], arrays)
    except ModelFileError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} does not describe a valid model: {error}") from error
