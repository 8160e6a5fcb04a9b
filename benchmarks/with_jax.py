"""The cases in JAX: a whole epoch is one compiled scan over donated buffers."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.cases import MOMENTUM, WEIGHT_DECAY, Case, Workload
from benchmarks.stopwatch import Job, finite
from benchmarks.workers import ALL_CORES

ACTIVATIONS: dict[str, Any] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jax.nn.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "selu": jax.nn.selu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "softplus": jax.nn.softplus,
}
OPTIMIZERS = {
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=MOMENTUM),
    "nesterov": partial(optax.sgd, momentum=MOMENTUM, nesterov=True),
    "rmsprop": optax.rmsprop,
    "adam": optax.adam,
    "adamw": partial(optax.adamw, weight_decay=WEIGHT_DECAY),
}


def _tune_xla() -> None:
    """XLA reads its flags when it first runs."""
    flags = [os.environ.get("XLA_FLAGS", ""), "--xla_cpu_prefer_vector_width=512"]
    if ALL_CORES == 1:
        # Compile the loop as one serial function where XLA can: several times faster on tiny nets.
        flags.append("--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=99999999")
    os.environ["XLA_FLAGS"] = " ".join(flags).strip()


_tune_xla()


def job_of(forward: Callable[..., Any], parameters: Any, case: Workload, unroll: int | None) -> Job:
    """An epoch is one scan unrolled `unroll` times, or for None a compiled call a step."""
    optimizer = OPTIMIZERS[case.optimizer](case.rate)

    def cost(parameters: Any, x: jax.Array, y: jax.Array) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(forward(parameters, x), y).mean()

    def step(state: Any, rows: jax.Array, x: jax.Array, y: jax.Array) -> Any:
        parameters, moments = state
        batch = [array.at[rows].get(mode="promise_in_bounds") for array in (x, y)]
        loss, gradient = jax.value_and_grad(cost)(parameters, *batch)
        updates, moments = optimizer.update(gradient, moments, parameters)
        return (optax.apply_updates(parameters, updates), moments), loss

    @partial(jax.jit, donate_argnums=0)
    def scanned(state: Any, batches: jax.Array, x: jax.Array, y: jax.Array) -> Any:
        state, losses = jax.lax.scan(partial(step, x=x, y=y), state, batches, unroll=unroll or 1)
        return state, losses.mean()

    compiled_step = jax.jit(step, donate_argnums=0)
    x, y = jax.device_put(case.data())
    parameters = jax.device_put(parameters)
    state = parameters, optimizer.init(parameters)
    rng = np.random.default_rng(0)

    def train(epochs: int) -> float:
        nonlocal state
        for _ in range(epochs):
            # NumPy shuffles faster than jax.random, which sorts.
            batches = rng.permutation(len(x)).astype(np.uint32).reshape(-1, case.batch)
            if unroll:
                state, loss = scanned(state, batches, x, y)
            else:
                for rows in batches:
                    state, loss = compiled_step(state, rows, x, y)
        return finite(float(loss))

    return train


def _training(case: Case, transposed: Sequence[bool]) -> Job:
    """`transposed` says which layers store their weight as (outputs, inputs)."""
    activation = ACTIVATIONS[case.activation]

    def forward(parameters: Any, x: jax.Array) -> Any:
        for layer, (weight, bias) in enumerate(parameters):
            x = activation(x) if layer else x
            x = x @ (weight.T if transposed[layer] else weight) + bias
        return x

    parameters = [
        (weight.T.copy() if flip else weight, bias)
        for (weight, bias), flip in zip(case.parameters(), transposed, strict=True)
    ]
    return job_of(forward, parameters, case, unroll=2)


def training(case: Case) -> Job:
    return _training(case, [False] * len(case.layers))


def training_transposed(case: Case) -> Job | None:
    """A layer with fewer outputs than inputs is often faster with its weight transposed."""
    narrowing = [outputs < inputs for inputs, outputs in case.layers]
    return _training(case, narrowing) if any(narrowing) else None
