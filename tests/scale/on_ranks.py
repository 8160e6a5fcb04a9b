"""Run under mpiexec by test_mpi.py. Each scenario trains on shards, and again in one process."""

import json
import sys

import numpy as np

import backpass as bp
from backpass import losses, nn, optim
from backpass.train.ranks import ALONE

ROWS = 203
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 6))
X = X[np.argsort(X[:, 0])]
LABELS = np.digitize(X[:, 0], [-0.5, 0.5])
WEIGHTS = np.linspace(0.1, 5, ROWS)
CUTS = {2: [0, 150, ROWS], 3: [0, 4, 120, ROWS]}


def make_trainer(ranks, *middle, **options):
    model = nn.Sequential(nn.Dense(6, 9), *middle, nn.Tanh(), nn.Dense(9, 3))
    optimizer = optim.Adam(0.01, clip_norm=0.5, l2=0.01, schedule=optim.cosine_decay(20))
    loss = losses.softmax_cross_entropy
    return bp.Trainer(model, loss, optimizer, batch_size=48, seed=3, ranks=ranks, **options)


def dropout_on_split_rows(x):
    return nn.Dropout(0.3)(x.reshape(-1, 3)).reshape(-1, 9)


def flat(trainer):
    return np.concatenate([each.value.ravel() for each in trainer.model.parameters().values()])


def compare(ranks, rows, weights=None, row_numbers=None, middle=(), **options):
    together, alone = make_trainer(ranks, *middle), make_trainer(ALONE, *middle)
    own = {"sample_weight": None if weights is None else weights[rows], "row_numbers": row_numbers}
    ours = together.train(X[rows], LABELS[rows], 3, **own, **options)
    theirs = alone.train(X, LABELS, 3, sample_weight=weights, **options)
    curves = [[*each.loss, *each.validation_loss] for each in (ours, theirs)]
    return {
        "weights": float(np.abs(flat(together) - flat(alone)).max()),
        "losses": float(np.abs(np.subtract(*curves)).max()),
        "moved": float(np.abs(flat(alone) - flat(make_trainer(ALONE))).max()),
        "ranks_agree": len(set(ranks.gather(flat(together).tobytes()))) == 1,
    }


def scenarios(ranks, folder):
    cuts = CUTS[ranks.size]
    rows = np.arange(cuts[ranks.rank], cuts[ranks.rank + 1])
    dealt = np.arange(ranks.rank, ROWS, ranks.size)
    results = {
        "unequal": compare(ranks, rows),
        "weighted": compare(ranks, rows, WEIGHTS, validation=0.2, patience=2),
        "dealt": compare(ranks, dealt, row_numbers=dealt),
        "dropout": compare(ranks, rows, middle=[nn.Dropout(0.3), dropout_on_split_rows]),
        "empty": compare(ranks, np.arange(ROWS if ranks.is_first else 0)),
    }
    noisy = make_trainer(ranks, nn.BatchNorm(9))
    last_rank_stops = [lambda trainer, history: ranks.rank == ranks.size - 1]
    history = noisy.train(X[dealt], LABELS[dealt], 5, callbacks=last_rank_stops)
    results["statistics"] = {
        "ranks_agree": len(set(ranks.gather(flat(noisy).tobytes()))) == 1,
        "epochs": history.epochs,
    }
    if ranks.is_first:
        print(json.dumps(results))


def resume(ranks, folder):
    """The first run stops when rank 1 raises. Run again, it prints the epochs that it trained."""
    rows, seen = ranks.share(ROWS), []

    def watch(trainer, history):
        seen.append(history.epochs)
        if seen == [1, 2, 3] and ranks.rank == 1:
            raise RuntimeError("rank 1 gives up")

    trainer, whole = make_trainer(ranks), make_trainer(ranks)
    checkpoint = bp.Checkpoints(folder, every=0)
    trainer.train(X[rows], LABELS[rows], 5, callbacks=[watch], checkpoint=checkpoint)
    whole.train(X[rows], LABELS[rows], 5)
    if ranks.is_first:
        print(json.dumps({"seen": seen, "same": bool((flat(trainer) == flat(whole)).all())}))


def leave_early(ranks, folder):
    if ranks.is_first:
        make_trainer(ranks).train(X, LABELS)


if __name__ == "__main__":
    with bp.mpi() as ranks:
        globals()[sys.argv[1]](ranks, sys.argv[2])
