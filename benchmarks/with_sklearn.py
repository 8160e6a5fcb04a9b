"""The cases that scikit-learn's MLPClassifier can express."""

import numpy as np
import sklearn
from sklearn.neural_network import MLPClassifier

from benchmarks.cases import MOMENTUM, Case
from benchmarks.stopwatch import Job, finite

ACTIVATIONS = {"sigmoid": "logistic", "tanh": "tanh", "relu": "relu"}
OPTIMIZERS: dict[str, dict[str, object]] = {
    "sgd": {"solver": "sgd", "momentum": 0, "nesterovs_momentum": False},
    "momentum": {"solver": "sgd", "momentum": MOMENTUM, "nesterovs_momentum": False},
    "nesterov": {"solver": "sgd", "momentum": MOMENTUM, "nesterovs_momentum": True},
    "adam": {"solver": "adam"},
}


def training(case: Case) -> Job | None:
    if case.activation not in ACTIVATIONS or case.optimizer not in OPTIMIZERS:
        return None
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    model = MLPClassifier(
        hidden_layer_sizes=case.widths[1:-1],
        activation=ACTIVATIONS[case.activation],
        alpha=0,
        batch_size=case.batch,
        learning_rate_init=case.rate,
        random_state=np.random.RandomState(0),
        **OPTIMIZERS[case.optimizer],
    )
    x, y = case.data()
    classes = np.arange(case.widths[-1])

    def train(epochs: int) -> float:
        for _ in range(epochs):
            model.partial_fit(x, y, classes=classes)
        return finite(model.loss_)

    return train
