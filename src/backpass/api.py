"""The names that `import backpass as bp` offers."""

import importlib
from typing import TYPE_CHECKING, Any

from backpass import losses, nn, optim
from backpass.compiler.cpu.threads import get_threads, set_threads
from backpass.compiler.jit import jit
from backpass.compiler.stages import stages
from backpass.errors import (
    BackpassError,
    ConvergenceError,
    DataError,
    DivergenceError,
    ExportError,
    GradientError,
    IndexRangeError,
    ModelFileError,
    SettingError,
    ShapeError,
    TraceError,
)
from backpass.graph.calls import custom_gradient
from backpass.graph.checking import check_gradient
from backpass.graph.convolution import convolve
from backpass.graph.differentiate import grad, value_and_grad
from backpass.graph.elementwise import absolute as abs
from backpass.graph.elementwise import (
    clip,
    cos,
    erf,
    exp,
    expm1,
    floor,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    power,
    sign,
    sin,
    sqrt,
    square,
    stop_gradient,
    tanh,
    where,
)
from backpass.graph.fixed_point import fixed_point
from backpass.graph.functions import (
    arange,
    argmax,
    concatenate,
    full,
    log_softmax,
    logsumexp,
    mean,
    min,
    ones_like,
    softmax,
    split,
    stack,
    std,
    var,
    zeros_like,
)
from backpass.graph.indexing import one_hot, scatter_add, take, take_along_axis
from backpass.graph.random import is_training, random_normal, random_uniform
from backpass.graph.reductions import einsum, matmul, max, sum
from backpass.graph.scan import scan
from backpass.graph.tensor import OPERATIONS, Tensor
from backpass.graph.trace import setting
from backpass.graph.views import broadcast_to, expand_dims, pad, reshape, squeeze, transpose
from backpass.graph.windows import windows
from backpass.habits import FUNCTION_HABITS, no_attribute
from backpass.nn.activations import gelu, leaky_relu, relu, selu, sigmoid, silu, softplus
from backpass.tasks.saving import export_onnx, load, save
from backpass.train import samplers
from backpass.train.checkpoints import Checkpoints
from backpass.train.history import History
from backpass.train.ranks import mpi
from backpass.train.trainer import Trainer

if TYPE_CHECKING:
    from backpass.data.query import Query
    from backpass.sklearn.estimators import Classifier, Regressor
    from backpass.tasks.adapting import adapt
    from backpass.tasks.fitted import FittedModel
    from backpass.tasks.media.fit import fit_images, fit_sounds
    from backpass.tasks.series.problem import fit_series

# These need scikit-learn or Polars, which take longer to import than all the rest.
_LAZY = {
    "Classifier": "backpass.sklearn.estimators",
    "FittedModel": "backpass.tasks.fitted",
    "Query": "backpass.data.query",
    "Regressor": "backpass.sklearn.estimators",
    "adapt": "backpass.tasks.adapting",
    "fit_images": "backpass.tasks.media.fit",
    "fit_series": "backpass.tasks.series.problem",
    "fit_sounds": "backpass.tasks.media.fit",
}


def __getattr__(name: str) -> Any:
    if name in ("explain", "sklearn"):
        return importlib.import_module(f"backpass.{name}")
    if name not in _LAZY:
        in_numpy = {each: f"NumPy's {each} works on traced values too." for each in OPERATIONS}
        raise no_attribute("backpass", name, in_numpy | FUNCTION_HABITS)
    return getattr(importlib.import_module(_LAZY[name]), name)


__all__ = [
    "BackpassError",
    "Checkpoints",
    "Classifier",
    "ConvergenceError",
    "DataError",
    "DivergenceError",
    "ExportError",
    "FittedModel",
    "GradientError",
    "History",
    "IndexRangeError",
    "ModelFileError",
    "Query",
    "Regressor",
    "SettingError",
    "ShapeError",
    "Tensor",
    "TraceError",
    "Trainer",
    "abs",
    "adapt",
    "arange",
    "argmax",
    "broadcast_to",
    "check_gradient",
    "clip",
    "concatenate",
    "convolve",
    "cos",
    "custom_gradient",
    "einsum",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "export_onnx",
    "fit_images",
    "fit_series",
    "fit_sounds",
    "fixed_point",
    "floor",
    "full",
    "gelu",
    "get_threads",
    "grad",
    "is_training",
    "isnan",
    "jit",
    "leaky_relu",
    "load",
    "log",
    "log1p",
    "log_softmax",
    "logsumexp",
    "losses",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mpi",
    "nn",
    "one_hot",
    "ones_like",
    "optim",
    "pad",
    "power",
    "random_normal",
    "random_uniform",
    "relu",
    "reshape",
    "samplers",
    "save",
    "scan",
    "scatter_add",
    "selu",
    "set_threads",
    "setting",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stages",
    "std",
    "stop_gradient",
    "sum",
    "take",
    "take_along_axis",
    "tanh",
    "transpose",
    "value_and_grad",
    "var",
    "where",
    "windows",
    "zeros_like",
]
