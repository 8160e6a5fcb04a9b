"""XOR with momentum, from the start weights in McClelland and Rumelhart's PDP Handbook.

python examples/xor.py
"""

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
Y = np.array([0.0, 1.0, 1.0, 0.0])


def make_trainer():
    model = nn.Sequential(nn.Dense(2, 2), nn.Sigmoid(), nn.Dense(2, 1), nn.Sigmoid())
    model.astype(np.float64)
    model[0].weight = [[0.432171, -0.038413], [0.448781, 0.036489]]
    model[0].bias = [-0.27659, -0.40250]
    model[2].weight, model[2].bias = [[0.272080], [0.081714]], 0.27930
    optimizer = optim.SGD(0.5, momentum=0.9)
    return bp.Trainer(model, losses.quadratic, optimizer, batch_size=None, reduction="sum")


def sum_of_squares(model):
    return losses.squared_error(model(X), Y).sum()


def solved(trainer, history):
    return sum_of_squares(trainer.model) < 0.04


def main():
    trainer = make_trainer()
    print(f"sum of squares {sum_of_squares(trainer.model):.7f} at the start")
    history = trainer.train(X, Y, epochs=1000, callbacks=[solved])
    print(f"sum of squares {sum_of_squares(trainer.model):.7f} after {history.epochs} updates")


if __name__ == "__main__":
    main()
