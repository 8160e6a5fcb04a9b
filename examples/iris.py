"""James McCaffrey's 4-5-3 tanh and softmax network on iris, over ten rounds of five folds.

python examples/iris.py
"""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import RepeatedKFold

import backpass as bp
from backpass import losses, nn, optim


def fold_accuracy(x, labels, training, test, seed):
    x = (x - x[training].mean(0)) / x[training].std(0)
    model = nn.Sequential(nn.Dense(4, 5), nn.Tanh(), nn.Dense(5, 3))  # The loss has the softmax.
    loss = losses.softmax_cross_entropy
    trainer = bp.Trainer(model, loss, optim.SGD(0.05), batch_size=1, seed=seed)
    trainer.train(x[training], labels[training], epochs=50)
    return np.mean(model(x[test]).argmax(1) == labels[test])


def run():
    x, labels = load_iris(return_X_y=True)
    folds = RepeatedKFold(n_splits=5, n_repeats=10, random_state=0).split(x)
    accuracy = np.mean([fold_accuracy(x, labels, *fold, seed) for seed, fold in enumerate(folds)])
    print(f"mean accuracy on held-out rows: {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    run()
