"""Matt Mazur's step-by-step example: a 2-2-2 sigmoid network learns one pattern.

python examples/mazur.py
"""

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

X = np.array([[0.05, 0.10]])
Y = np.array([[0.01, 0.99]])


def make_trainer():
    model = nn.Sequential(nn.Dense(2, 2), nn.Sigmoid(), nn.Dense(2, 2), nn.Sigmoid())
    model.astype(np.float64).freeze("bias")
    # A weight is (inputs, outputs), so each column is one unit.
    model[0].weight, model[0].bias = [[0.15, 0.25], [0.20, 0.30]], 0.35
    model[2].weight, model[2].bias = [[0.40, 0.50], [0.45, 0.55]], 0.60
    return bp.Trainer(model, losses.quadratic, optim.SGD(0.5))


def main():
    trainer = make_trainer()
    for updates in (0, 1, 10_000):
        trainer.train(X, Y, epochs=updates - trainer.steps)
        cost, outputs = trainer.evaluate(X, Y), trainer.model(X)[0]
        print(f"{updates:6} updates: cost {cost:.12f}, outputs {outputs}")


if __name__ == "__main__":
    main()
