"""The cases in backpass, written as a user would write them."""

import time
from functools import partial

import backpass as bp
from backpass import losses, nn, optim
from benchmarks.cases import MOMENTUM, WEIGHT_DECAY, Case, Workload
from benchmarks.stopwatch import Job

ACTIVATIONS = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "softplus": nn.Softplus,
}
OPTIMIZERS = {
    "sgd": optim.SGD,
    "momentum": partial(optim.SGD, momentum=MOMENTUM),
    "nesterov": partial(optim.SGD, momentum=MOMENTUM, nesterov=True),
    "rmsprop": optim.RMSProp,
    "adam": optim.Adam,
    "adamw": partial(optim.AdamW, weight_decay=WEIGHT_DECAY),
}


def network(case: Case) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in case.layers:
        layers += [nn.Dense(inputs, outputs), ACTIVATIONS[case.activation]()]
    return nn.Sequential(*layers[:-1])


def make_trainer(case: Case) -> bp.Trainer:
    return trainer_of(network(case), case)


def trainer_of(model: nn.Module, case: Workload) -> bp.Trainer:
    return bp.Trainer(
        model,
        loss=losses.softmax_cross_entropy,
        optimizer=OPTIMIZERS[case.optimizer](case.rate),
        batch_size=case.batch,
        seed=0,
        progress=False,
    )


def training(case: Case) -> Job:
    x, y = case.data()
    trainer = make_trainer(case)
    return lambda epochs: trainer.train(x, y, epochs=epochs)


def first_step_seconds(case: Case) -> float:
    """From building the network to the end of its first step."""
    x, y = (array[: case.batch] for array in case.data())
    start = time.perf_counter()
    make_trainer(case).train(x, y, epochs=1)
    return time.perf_counter() - start


def inference(case: Case, rows: int) -> Job:
    x = case.features(rows)
    model = network(case)
    model.initialize(0)

    def predict(repeats: int) -> None:
        for _ in range(repeats):
            model(x)

    return predict
