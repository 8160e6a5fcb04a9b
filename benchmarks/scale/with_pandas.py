"""The usual way to learn from a CSV file in chunks: pandas feeding `partial_fit`.

It is told the classes, and neither scales the numbers nor shuffles across chunks.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPClassifier

from benchmarks.scale import BATCH, HIDDEN

CLASSES = ["a", "b", "c"]

if __name__ == "__main__":
    model = MLPClassifier((HIDDEN,), batch_size=BATCH, random_state=0)
    # float32 is the quicker choice, for the parser and for the network.
    types = dict.fromkeys(pd.read_csv(sys.argv[1], nrows=0).columns[:-1], np.float32)
    for chunk in pd.read_csv(sys.argv[1], chunksize=100_000, dtype=types):
        labels = chunk.pop("label")
        model.partial_fit(chunk.to_numpy(), labels, classes=CLASSES)
    print(f'{{"accuracy": {model.score(chunk.to_numpy()[-10_000:], labels[-10_000:])}}}')
