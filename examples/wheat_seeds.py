"""Jason Brownlee's 7-5-3 sigmoid network on the wheat seeds, over ten rounds of five folds.

BACKPASS_DATA=FOLDER python examples/wheat_seeds.py
"""

import os
import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import RepeatedKFold

import backpass as bp
from backpass import losses, nn, optim


def fold_accuracy(x, labels, training, test, seed):
    low, high = x[training].min(0), x[training].max(0)
    x = (x - low) / (high - low)
    model = nn.Sequential(nn.Dense(7, 5), nn.Sigmoid(), nn.Dense(5, 3), nn.Sigmoid())
    trainer = bp.Trainer(model, losses.quadratic, optim.SGD(0.3), batch_size=1, seed=seed)
    trainer.train(x[training], bp.one_hot(labels[training], 3), epochs=500)
    return np.mean(model(x[test]).argmax(1) == labels[test])


def run(data):
    rows = np.loadtxt(data / "seeds" / "seeds_dataset.txt")
    x, labels = rows[:, :7], rows[:, 7].astype(int) - 1
    folds = RepeatedKFold(n_splits=5, n_repeats=10, random_state=0).split(x)
    accuracy = np.mean([fold_accuracy(x, labels, *fold, seed) for seed, fold in enumerate(folds)])
    print(f"mean accuracy on held-out rows: {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    if not os.environ.get("BACKPASS_DATA"):
        sys.exit("Set BACKPASS_DATA to a folder that holds seeds/ (see docs/data-sets.md).")
    run(Path(os.environ["BACKPASS_DATA"]))
