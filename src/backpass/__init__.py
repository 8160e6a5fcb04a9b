"""Train neural networks by backpropagation, compiled to native code for your CPU."""

import importlib
from typing import TYPE_CHECKING

from backpass import forks as forks  # It must be watching before a process forks.

__version__ = "0.1.0"

if TYPE_CHECKING:
    from backpass.api import *  # noqa: F403
else:
    # `backpass --help` needs neither NumPy nor LLVM, so they wait until any name is used.

    def __getattr__(name):
        api = importlib.import_module("backpass.api")
        if name not in globals():  # Unless it is a subpackage that the import has just bound.
            globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})
