"""Functions, networks and the trainer, beside PyTorch. A size counts rows, or a layer's units."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import backpass as bp
from backpass import losses, nn, optim
from benchmarks.interfaces import inputs
from benchmarks.interfaces.job import Case, Job, Work, kept

COLUMNS, UNITS, EPOCHS, BATCH = 64, 128, 5, 32


def data(case: Case) -> tuple[np.ndarray, np.ndarray]:
    x, values = inputs.arrays(case.seed, case.size, COLUMNS)
    return x.astype(np.float32), inputs.labels(values)


def weights(case: Case) -> np.ndarray:
    return np.random.default_rng(case.seed).normal(0, 0.1, (COLUMNS, UNITS)).astype(np.float32)


def cost(w: Any, x: Any) -> Any:
    return bp.sum(bp.tanh(x @ w) ** 2)


def function(transform: Any, case: Case) -> Work:
    return partial(transform(cost), weights(case), data(case)[0])


def torch_function(with_gradient: bool, case: Case) -> Work:
    import torch

    w, x = torch.tensor(weights(case), requires_grad=with_gradient), torch.tensor(data(case)[0])

    def value() -> Any:
        return (torch.tanh(x @ w) ** 2).sum()

    return (lambda: torch.autograd.grad(value(), w)) if with_gradient else value


def network(case: Case, units: int = UNITS) -> nn.Module:
    model = nn.Sequential(nn.Dense(COLUMNS, units), nn.ReLU(), nn.Dense(units, 3))
    model.initialize(case.seed)
    return model


def torch_network(units: int = UNITS) -> Any:
    from torch.nn import Linear, ReLU, Sequential

    return Sequential(Linear(COLUMNS, units), ReLU(), Linear(units, 3))


def train(case: Case) -> Work:
    loss = losses.softmax_cross_entropy
    trainer = bp.Trainer(network(case), loss, optim.Adam(), batch_size=BATCH)
    return partial(trainer.train, *data(case), epochs=EPOCHS, validation=0.1)


def torch_train(case: Case) -> Work:
    import torch
    from torch.nn.functional import cross_entropy

    model, held = torch_network(), case.size // 10
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    x, y = map(torch.tensor, data(case))

    def run() -> None:
        for _ in range(EPOCHS):
            for rows in (held + torch.randperm(len(x) - held)).split(BATCH):
                optimizer.zero_grad()
                cross_entropy(model(x[rows]), y[rows]).backward()
                optimizer.step()
            with torch.no_grad():
                cross_entropy(model(x[:held]), y[:held]).item()

    return run


def call(case: Case) -> Work:
    return partial(network(case), data(case)[0])


def torch_call(case: Case) -> Work:
    import torch

    return partial(torch.inference_mode()(torch_network()), torch.tensor(data(case)[0]))


def torch_save(case: Case) -> Work:
    import torch

    return partial(torch.save, torch_network(case.size).state_dict(), case.folder / "out.pt")


@kept(".safetensors")
def saved_network(path: Path, case: Case, units: int) -> None:
    bp.save(network(case, units), path)


def torch_load(case: Case) -> Work:
    import torch

    torch_save(case)()
    return lambda: torch_network(case.size).load_state_dict(torch.load(case.folder / "out.pt"))


def torch_export(case: Case) -> Work:
    """The older exporter, which is the quicker one."""
    import onnx  # noqa: F401  Imported before the clock starts, on both sides.
    import torch

    arguments = torch_network(case.size), torch.zeros(1, COLUMNS), case.folder / "out.onnx"
    return partial(torch.onnx.export, *arguments, dynamo=False)


def export(case: Case) -> Work:
    import onnx  # noqa: F401

    return partial(bp.export_onnx, network(case, case.size), case.folder / "out.onnx")


JOBS = [
    Job("grad", 1000, partial(function, bp.grad), partial(torch_function, True)),
    Job("jit", 1000, partial(function, bp.jit), partial(torch_function, False)),
    Job(
        "jit of grad",
        1000,
        partial(function, lambda cost: bp.jit(bp.grad(cost))),
        partial(torch_function, True),
    ),
    Job("Trainer.train with validation", 2000, train, torch_train),
    Job("model(x), one", 1, call, torch_call),
    Job("model(x), many", 10_000, call, torch_call),
    Job(
        "save, by units",
        1000,
        lambda case: partial(bp.save, network(case, case.size), case.folder / "out"),
        torch_save,
    ),
    Job(
        "load, by units",
        1000,
        lambda case: partial(bp.load, saved_network(case, case.size)),
        torch_load,
    ),
    Job("export, by units", 1000, export, torch_export),
]
