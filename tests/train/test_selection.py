import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn, optim
from backpass.train.checkpoints import Checkpoints
from backpass.train.selection import select


@pytest.mark.parametrize("selectivity", [1, 3])
def test_the_chance_of_a_row_is_a_power_of_its_percentile(rng, selectivity):
    ranks, kept = rng.permutation(1024), np.zeros(1024)
    for _ in range(100):
        kept[ranks[select(np.exp(ranks / 99), selectivity, 32, rng)]] += 0.01
    expected = (np.arange(1, 1025) / 1024) ** selectivity
    by_eighth = kept.reshape(8, -1).mean(1), expected.reshape(8, -1).mean(1)
    np.testing.assert_allclose(*by_eighth, atol=0.02)


def test_only_the_kept_rows_are_stepped_on(rng):
    """Each row has a weight of its own, which moves only if the row is backpropagated."""
    rows, targets = np.arange(2048), rng.uniform(1, 2, (2048, 1))
    model = nn.Embedding(2048, 1, init="zeros")
    trainer = bp.Trainer(model, losses.squared_error, optim.SGD(0.1), selectivity=3)
    history = trainer.train(rows, targets)
    moved = model.weight != 0
    assert (trainer.steps, moved.sum()) == (16, 512)
    assert targets[moved].mean() == pytest.approx(1.8, abs=0.03)
    assert history.loss == pytest.approx([np.mean(targets**2)])


@pytest.mark.parametrize("rows", [5, 40, 1031])
def test_it_learns_whatever_the_row_count(rng, rows):
    x = rng.normal(size=(rows, 2))
    trainer = bp.Trainer(nn.Dense(2, 1), losses.quadratic, optim.SGD(0.3), selectivity=2)
    history = trainer.train(x, x @ [1, -2], epochs=100)
    assert len(history.loss) == 100
    assert history.loss[-1] < history.loss[0] / 100


def test_an_interrupted_run_resumes_to_the_same_bits(rng, tmp_path, monkeypatch):
    x, pools = rng.normal(size=(3000, 2)), []

    def train(**options):
        trainer = bp.Trainer(nn.Dense(2, 1), losses.quadratic, selectivity=1)
        return trainer.train(x, x[:, 0], epochs=2, **options).loss, trainer.model.weight.tolist()

    def interrupting(*arguments):
        pools.append(arguments)
        if len(pools) == 5:
            raise KeyboardInterrupt
        return select(*arguments)

    expected = train()
    monkeypatch.setattr("backpass.train.stepper.select", interrupting)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=Checkpoints(tmp_path, every=0))
    assert train(checkpoint=tmp_path) == expected
    assert len(pools) == 7
