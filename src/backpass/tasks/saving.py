"""`save`, `load` and `export_onnx`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from backpass.errors import ExportError, ModelFileError, SettingError, ShapeError
from backpass.extras import import_extra
from backpass.formats.model_file import PathLike, read_model_file, write_file, write_model_file
from backpass.formats.network import SavedNetwork, checked_graph, describe_network, load_weights
from backpass.graph.tensor import NDArray
from backpass.nn.inputs import as_network_array
from backpass.nn.module import Module

if TYPE_CHECKING:
    from backpass.tasks.fitted import FittedModel

_NONSENSE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(model: Any, path: PathLike, *, example: Any = None) -> None:
    """Write a network, an estimator or a fitted model to one safetensors file.

    An earlier file survives any failure. The file holds the weights and the inference graph.
    `example`, a batch of input, is needed only for a network that has never been trained or
    called and does not start with `Dense`.
    """
    description, arrays = describe(model, example)
    try:
        checked_graph(description["network"], arrays)
    except ShapeError as error:
        raise ModelFileError(f"This network could not be loaded again: {error}.") from None
    write_model_file(path, description, arrays)


def export_onnx(model: Any, path: PathLike, *, example: Any = None) -> None:
    """Write whatever `save` takes as an ONNX model, for any number of rows.

    A table model takes its raw columns, and gives `prediction` and any `probabilities`.
    """
    import_extra("onnx", "onnx", "Exporting", ExportError)
    from backpass.tasks.onnx import to_onnx

    write_file(path, to_onnx(model, example))


def describe(model: Any, example: Any) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """What the model's file holds."""
    if not isinstance(model, Module):
        return as_fitted(model).to_saved()
    specs = model.input_specs()
    if example is not None:
        batches = example if isinstance(example, tuple) else (example,)
        specs = [
            (x.shape[1:], x.dtype) for x in (as_network_array(x, model.dtype) for x in batches)
        ]
    network, arrays = describe_network(model, specs)
    return {"network": network}, arrays


def as_fitted(model: Any) -> FittedModel:
    from backpass.tasks.fitted import FittedModel  # It needs Polars, which networks do not.

    fitted = getattr(model, "model_", model)
    if not isinstance(fitted, FittedModel):
        raise SettingError(
            "The model, which is the first argument, must be a network, a loaded model, or a "
            f"bp.Classifier or bp.Regressor after fit. This is {model!r}."
        )
    return fitted


def load(path: PathLike, *, like: Module | None = None) -> Any:
    """Read a model file. No code in it is run, and none of the author's classes are needed.

    A file from an estimator or the command line gives a fitted model, with `predict`.
    With `like`, the weights go into that network, which is returned and can be trained further.
    """
    if not isinstance(like, Module | None):
        raise SettingError(f"like must be a network such as MyNetwork(), not {like!r}.")
    description, arrays = read_model_file(path)
    if "checkpoint" in description:
        raise ModelFileError(f"{path} is a checkpoint. Run its training again to get the model.")
    try:
        if like is not None:
            load_weights(like, description["network"], arrays)
            return like
        if "model" in description:
            from backpass.tasks.fitted import FittedModel

            return FittedModel.from_saved(description, arrays)
        return SavedNetwork(description["network"], arrays)
    except ModelFileError:
        raise
    except _NONSENSE as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ModelFileError(f"{path} does not describe a valid model: {problem:.300}") from error
