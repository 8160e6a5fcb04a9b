"""A network in the terms of McClelland's PDP Handbook: pools of units, joined by projections.

The bias is a pool too, of one unit that is always on. With a projection that skips from the input
to the output, a single hidden unit is enough for XOR.
"""

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

POOLS = {"bias": 1, "input": 2, "hidden": 1, "output": 1}
PROJECTIONS = {"hidden": ["input", "bias"], "output": ["hidden", "input", "bias"]}
"""For each pool in the order of updating, the pools that send to it."""

X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
Y = np.array([0.0, 1.0, 1.0, 0.0])


class Network(nn.Module):
    def __init__(self, pools, projections):
        def projection(sender, receiver):
            return nn.Dense(pools[sender], pools[receiver], bias=False, init=nn.uniform(-0.5, 0.5))

        self.into = {
            receiver: {sender: projection(sender, receiver) for sender in senders}
            for receiver, senders in projections.items()
        }

    def forward(self, x):
        activations = {"input": x, "bias": bp.full((x.shape[0], 1), 1.0)}
        for receiver, incoming in self.into.items():
            net = sum(projection(activations[sender]) for sender, projection in incoming.items())
            activations[receiver] = bp.sigmoid(net)
        return activations["output"]


def run(seed=0):
    """The trained network, with the Handbook's settings: one update an epoch, with momentum."""
    model, optimizer = Network(POOLS, PROJECTIONS), optim.SGD(0.5, momentum=0.9)
    options = {"batch_size": None, "reduction": "sum", "seed": seed}
    bp.Trainer(model, losses.quadratic, optimizer, **options).train(X, Y, epochs=2000)
    return model


if __name__ == "__main__":
    model = run()
    for path, parameter in model.parameters().items():
        print(f"{path:28}", parameter.value.ravel().round(2))
    print("outputs:", model(X).ravel().round(3))
