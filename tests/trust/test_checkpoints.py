import errno
import os
import shutil
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_equal

import backpass as bp
from backpass import losses, nn, optim
from backpass.train import stretches
from backpass.train.engine import Engine

X = np.random.default_rng(0).normal(size=(50, 3))
Y = X[:, 0] * X[:, 1]


class Killed(BaseException):
    pass


@pytest.fixture
def steps(monkeypatch):
    """Counts calls of native code, of 3 steps each, and dies at call number `steps.limit`."""
    monkeypatch.setattr(stretches, "_MOST_STEPS_AT_ONCE", 3)
    run = Engine.run

    def counted(*arguments):
        counted.calls += 1
        if counted.calls == counted.limit:
            raise Killed
        return run(*arguments)

    counted.calls, counted.limit = 0, None
    monkeypatch.setattr(Engine, "run", counted)
    return counted


def train(folder, x=X, y=Y, epochs=6, first=0, options=dict, **settings):
    """All that a run ends with."""
    model = nn.Sequential(nn.Dense(3, 5), nn.BatchNorm(5), nn.Dropout(0.2), nn.Dense(5, 1))
    settings = {"loss": losses.huber, "optimizer": optim.Adam(0.1), "batch_size": 4, **settings}
    trainer = bp.Trainer(model.initialize(first), **settings)
    checkpoint = folder and bp.Checkpoints(folder, every=0)
    histories = [trainer.train(x, y, epochs, checkpoint=checkpoint, **options()) for _ in range(2)]
    return trainer.state(), [vars(history) for history in histories]


def slow_down(trainer, history):
    trainer.optimizer.rate *= 0.7


VARIANTS = {
    "plain": dict,
    "patience": lambda: {"options": partial(dict, validation=0.2, patience=2)},
    "callback": lambda: {"options": partial(dict, callbacks=[slow_down])},
    "own order": lambda: {"shuffle": np.random.default_rng(0).permutation},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_resuming_repeats_no_step_and_ends_with_the_same_bits(variant, steps, tmp_path):
    unbroken, total = train(None, **VARIANTS[variant]()), steps.calls
    for limit in (2, 8, total // 2 + 1, total):
        folder, steps.calls, steps.limit = tmp_path / str(limit), 0, limit
        with pytest.raises(Killed):
            train(folder, **VARIANTS[variant]())
        assert_equal(train(folder, **VARIANTS[variant]()), unbroken)
        assert steps.calls == total + 1


def test_recurrent_states_are_resumed_within_an_epoch(steps, tmp_path):
    def truncated(folder):
        trainer = bp.Trainer(nn.RNN(1, 1), losses.quadratic, batch_size=2, truncate=5)
        x = X.reshape(3, 50, 1)
        trainer.train(x, -x, checkpoint=folder and bp.Checkpoints(folder, every=0))
        return trainer.state()

    unbroken, steps.limit = truncated(None), steps.calls + 3
    with pytest.raises(Killed):
        truncated(tmp_path)
    assert_equal(truncated(tmp_path), unbroken)


@pytest.mark.parametrize(
    "change",
    [
        {"x": np.r_[X[:-1], X[:1]]},
        {"y": -Y},
        {"epochs": 7},
        {"first": 1},
        {"seed": 1},
        {"batch_size": 5},
        {"shuffle": False},
        {"loss": partial(losses.huber, delta=0.5)},
        {"optimizer": optim.Adam(0.2)},
        {"optimizer": optim.Adam(0.1, schedule=optim.step_decay(70))},
        {"options": partial(dict, validation=(X, Y))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_data_or_settings_start_afresh(change, tmp_path):
    train(tmp_path)
    with pytest.warns(UserWarning, match="Starting afresh"):
        assert_equal(train(tmp_path, **change), train(None, **change))
    assert len(list(tmp_path.iterdir())) == 4


def test_a_change_that_was_not_saved_is_refused(tmp_path):
    def switch(trainer, history):
        trainer.loss = losses.squared_error

    options = partial(dict, callbacks=[switch])
    train(tmp_path, options=options)
    with pytest.raises(bp.SettingError, match="a callback had changed"):
        train(tmp_path, options=options)


def test_a_damaged_or_misplaced_checkpoint_is_refused(tmp_path):
    train(tmp_path)
    one, other = tmp_path.iterdir()
    with pytest.raises(bp.ModelFileError, match="is a checkpoint"):
        bp.load(one)
    shutil.copy(one, other)
    with pytest.raises(bp.ModelFileError, match="of another run"):
        train(tmp_path)
    other.write_bytes(one.read_bytes()[:-1])
    with pytest.raises(bp.ModelFileError, match="Delete that checkpoint"):
        train(tmp_path)


def test_a_full_disk_does_not_end_the_training(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.warns(UserWarning, match="No space left"):
        assert_equal(train(tmp_path), train(None))
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_is_refused_before_any_step(steps, tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", tmp_path / "file" / "inside"):
        with pytest.raises(bp.SettingError, match="file"):
            train(folder)
    assert steps.calls == 0


def test_ctrl_c_counts_the_steps_that_the_weights_have_taken(monkeypatch):
    run = Engine.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "run", interrupted)
    trainer = bp.Trainer(nn.Dense(3, 1), losses.huber, batch_size=5)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(X, Y)
    assert trainer.steps == 10


CHUNKS = [(X[rows], Y[rows]) for rows in np.split(np.arange(50), [16, 32, 48])]


def train_chunks(folder, chunks=CHUNKS, schedule=None):
    model = nn.Sequential(nn.Dense(3, 5), nn.Dropout(0.2), nn.Dense(5, 1))
    optimizer, shuffle = optim.Adam(0.1, schedule=schedule), np.random.default_rng(0).permutation
    trainer = bp.Trainer(model, losses.huber, optimizer, batch_size=4, shuffle=shuffle)
    checkpoint = folder and bp.Checkpoints(folder, every=0)
    curve = [trainer.train_chunks(iter(chunks), checkpoint=checkpoint) for _ in range(2)]
    return trainer.state(), curve


def test_chunks_resume_after_the_last_whole_one_with_the_same_bits(steps, tmp_path):
    unbroken, total = train_chunks(None), steps.calls
    for limit, repeated in ((3, 1), (4, 2), (7, 1), (8, 1), (total, 1)):
        folder, steps.calls, steps.limit = tmp_path / str(limit), 0, limit
        with pytest.raises(Killed):
            train_chunks(folder)
        assert_equal(train_chunks(folder), unbroken)
        assert steps.calls == total + repeated


@pytest.mark.parametrize(
    "change",
    [
        {"chunks": CHUNKS[:-1]},
        {"chunks": [CHUNKS[0], *CHUNKS[:0:-1]]},
        {"schedule": optim.step_decay(9)},
    ],
)
def test_other_chunks_after_the_first_or_another_schedule_are_refused(change, tmp_path):
    train_chunks(tmp_path)
    with pytest.raises(bp.SettingError, match="other chunks"):
        train_chunks(tmp_path, **change)
