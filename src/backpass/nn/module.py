"""The base of every network."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from backpass.errors import SettingError, TraceError
from backpass.graph import tree
from backpass.graph.context import active_trace
from backpass.graph.elementwise import stop_gradient
from backpass.graph.parameter import Network, Parameter, select
from backpass.graph.tensor import Array, DType, NDArray
from backpass.graph.trace import FLOAT32, FLOAT64, as_tensor
from backpass.habits import MODULE_HABITS, no_attribute
from backpass.nn.calling import CompiledCalls
from backpass.nn.inputs import InputSpec, as_network_input
from backpass.settings import check_count

_WIDEST_LINE = 80
_CACHES = ("_calls", "_walked")


class Module(Network):
    """A network or a piece of one. Subclass it, and write `forward` in graph operations.

    Attributes that are parameters or modules, or lists and dicts of them, are part of the network.
    A parameter attribute reads as a NumPy array and can be assigned one. Calling the module runs
    `forward` as compiled code, in inference mode.
    """

    _parameters: dict[str, Parameter]
    _calls: CompiledCalls
    _walked: dict[int, list[tuple[str, Any]]]
    _seen_inputs: list[InputSpec]

    def __new__(cls, *args: Any, **options: Any) -> Self:
        # Here and not in __init__, so that a subclass need not call it.
        module = super().__new__(cls)
        vars(module).update(_parameters={}, _seen_inputs=[], _calls=CompiledCalls(), _walked={})
        return module

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """The outputs for a batch, in graph operations. Each subclass writes its own."""
        raise TraceError(f"{type(self).__name__} must define forward(self, x).")

    def __call__(self, *inputs: Array, **options: Any) -> Array:
        if active_trace() is not None:
            return self.forward(*map(self._traced_input, inputs), **options)
        # The usual call skips conversion, which would take longer than a small network does.
        if len(inputs) == 1 and type(x := inputs[0]) is np.ndarray and not options:
            shortcut = self._calls.shortcuts.get((x.shape, x.dtype))
            if shortcut is not None and shortcut[0]():
                return shortcut[1](x)
        return self._calls.call(self, inputs, options)

    def call_frozen(self, *inputs: Array, **options: Any) -> Array:
        """Call it in inference mode and with constant weights, even inside a training step.

        Deltas still pass through it to its inputs. This suits a teacher, a target network, or the
        other half of a GAN.
        """
        trace = active_trace()
        if trace is None:
            return self(*inputs, **options)
        constants = {each: stop_gradient(each) for each in self.parameters().values()}
        training, trace.training = trace.training, False
        try:
            with trace.overriding(constants):
                return self(*inputs, **options)
        finally:
            trace.training = training

    def _traced_input(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return as_network_input(as_tensor(x, self.dtype), self.dtype)
        return x

    def note_inputs(self, arrays: Sequence[NDArray]) -> None:
        """Remember what kind of input the network takes, for `save`."""
        if any(array.ndim > 1 for array in arrays) or not self.input_specs():
            self._seen_inputs[:] = [(array.shape[1:], array.dtype) for array in arrays]

    def input_specs(self) -> list[InputSpec]:
        """The kind of input last given to the network, or else the kind its layers imply."""
        return self._seen_inputs

    def __getattr__(self, name: str) -> Any:
        if name not in self._parameters:
            raise no_attribute(type(self).__name__, name, MODULE_HABITS)
        return self._parameters[name].value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._parameters and not (value is None or isinstance(value, Parameter)):
            self._parameters[name].value = value
            return
        if isinstance(value, Parameter):
            if getattr(type(self), name, None) is not None:  # Reading it would find the class's.
                raise SettingError(f"{type(self).__name__} already has a {name}. Use another name.")
            vars(self).pop(name, None)
            self._parameters[name] = value
        else:
            if getattr(value, "ndim", 0) and name not in vars(self):
                self._refuse_stray_weights(name)
            self._parameters.pop(name, None)
            object.__setattr__(self, name, value)
        Network.changed()

    def _refuse_stray_weights(self, name: str) -> None:
        """A built-in layer would never read them, as with PyTorch's `norm.weight = w`."""
        if self._parameters and type(self).__module__.startswith("backpass.nn."):
            raise SettingError(
                f"{type(self).__name__} has no parameter {name!r}. It has: "
                f"{', '.join(self._parameters)}."
            )

    def __delattr__(self, name: str) -> None:
        if self._parameters.pop(name, None) is None:
            object.__delattr__(self, name)
        Network.changed()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHES}

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Parameters and other attributes, by the names they take in a path."""
        yield from self._parameters.items()
        for name, value in vars(self).items():
            if name not in ("_parameters", "_seen_inputs", *_CACHES):
                yield name, value

    def _contents(self) -> list[tuple[str, Any]]:
        """What `_walk` finds, less plain settings. It is remembered unless a list could change."""
        contents = self._walked.get(Network.revision)
        if contents is None:
            plain = (tuple, int, float, str, np.dtype, type(None))
            walked = self._walk()
            contents = [
                (path, x) for path, x in walked if x is not self and not isinstance(x, plain)
            ]
            self._walked.clear()
            if not any(isinstance(value, list | dict) for _, value in contents):
                self._walked[Network.revision] = contents
        return contents

    def _walk(self) -> Iterator[tuple[str, Any]]:
        """Everything in the network by path, each object once."""
        seen: set[int] = set()
        pending: list[tuple[str, Any]] = [("", self)]
        while pending:
            path, value = pending.pop()
            if id(value) in seen:
                continue
            seen.add(id(value))
            yield path, value
            members: Any = ()
            if isinstance(value, Module):
                members = value._members()
            elif isinstance(value, list | tuple | dict):
                members = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{path}.{name}".lstrip("."), member) for name, member in members][::-1]

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter by its path, such as `"0.weight"`. A tied one appears once."""
        return {path: value for path, value in self._contents() if isinstance(value, Parameter)}

    def modules(self) -> dict[str, Module]:
        """Every module inside this one by its path, such as `"0"` or `"encoder.2"`."""
        return {path: value for path, value in self._contents() if isinstance(value, Module)}

    def loose_ends(self) -> list[Any]:
        ends: list[Any] = []
        for _, value in [("", self), *self._contents()]:
            if isinstance(value, Module):
                if not type(value).__module__.startswith("backpass."):
                    ends.append(type(value))
            elif not isinstance(value, Parameter):
                ends.append(value)
        return ends

    @property
    def dtype(self) -> DType:
        """The precision that the network computes in."""
        return FLOAT64 if any(p.dtype == FLOAT64 for p in self.parameters().values()) else FLOAT32

    def astype(self, dtype: Any) -> Self:
        """Convert the network, in place, to float32 or float64."""
        if np.dtype(dtype) not in (FLOAT32, FLOAT64):
            raise SettingError(f"A network computes in float32 or float64, not {np.dtype(dtype)}.")
        for parameter in self.parameters().values():
            parameter.convert(np.dtype(dtype))
        return self

    def initialize(self, seed: int, *, only_missing: bool = False) -> Self:
        """Draw the weights. Parameters that were made from given values keep them."""
        check_count("seed", seed, at_least=0)
        for position, parameter in enumerate(self.parameters().values()):
            if parameter.init and not (only_missing and parameter.array is not None):
                rng = np.random.default_rng([seed, position])
                parameter.assign(parameter.init(rng, parameter.shape))
        return self

    def freeze(self, *patterns: str) -> Self:
        """Stop training some parameters, or all. `"0"`, `"bias"` and `"0.weight"` are patterns."""
        return self._set_trainable(patterns, False)

    def unfreeze(self, *patterns: str) -> Self:
        """Undo `freeze`."""
        return self._set_trainable(patterns, True)

    def _set_trainable(self, patterns: Sequence[str], trainable: bool) -> Self:
        parameters = self.parameters()
        chosen = [path for pattern in patterns for path in select(parameters, pattern)]
        for path in chosen or parameters:
            parameters[path].trainable = trainable
        return self

    def __repr__(self) -> str:
        shown = [
            f"{name}={value!r}" if name.isidentifier() else getattr(value, "__name__", repr(value))
            for name, value in self._members()
            if _is_shown(name, value)
        ]
        if self.modules() and sum(map(len, shown)) > _WIDEST_LINE:
            lines = textwrap.indent(",\n".join(shown), "    ")
            return f"{type(self).__name__}(\n{lines},\n)"
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_shown(name: str, value: Any) -> bool:
    """Layers and plain settings are, but not weights or other arrays."""
    leaves = tree.flatten(value)[0]
    plain = all(isinstance(leaf, int | float | str) or callable(leaf) for leaf in leaves)
    return plain and bool(leaves) and not name.startswith("_")
