"""Which rows are held out, seen through a problem that records what it is asked to fit."""

from types import SimpleNamespace

import numpy as np
import pytest

from backpass import DataError
from backpass.data import Target
from backpass.tasks.assess import assess
from backpass.tasks.splits import Cases
from backpass.tasks.table.rows import find_twins


class Recorder:
    def __init__(self, rows, *, labels=None, twins=None, groups=None, times=None):
        labels = np.arange(rows) % 2 if labels is None else labels
        twins = np.arange(rows) if twins is None else twins
        self.cases = Cases(labels[:, None], np.ones(rows), twins, groups, times)
        self.fitted, self.scored, self.budgets = [], [], []

    def fit(self, rows, seconds=None):
        self.fitted.append(rows)
        self.budgets.append(seconds)
        return SimpleNamespace(
            target=Target.from_values([0, 1]),
            baseline=[0],
            outputs=lambda rows: np.full((len(rows), 1, 2), 0.5),
        )

    def take(self, rows):
        self.scored.append(rows)
        return rows


def test_a_fifth_of_each_class_is_scored_and_then_every_row_is_learned():
    labels = (np.arange(200) < 20).astype(int)
    problem = Recorder(200, labels=labels)
    assessment = assess(problem, seconds=8)
    (train, everything), (test,) = problem.fitted, problem.scored
    assert sorted([*train, *test]) == list(everything) == list(range(200))
    assert (len(test), labels[test].sum()) == (40, 4)
    assert assessment.refitted
    assert problem.budgets == [4, 4]


def test_a_large_table_gives_up_few_rows_and_is_fitted_once():
    problem = Recorder(300_000)
    assert not assess(problem).refitted
    assert [len(rows) for rows in problem.fitted + problem.scored] == [290_000, 10_000]


def test_folds_score_each_row_once():
    problem = Recorder(103)
    assert assess(problem, folds=4, keep_model=False).score.rows == 103
    assert sorted(np.concatenate(problem.scored)) == list(range(103))
    for train, test in zip(problem.fitted, problem.scored, strict=True):
        assert not set(train) & set(test)


@pytest.mark.parametrize("role", ["twins", "groups"])
@pytest.mark.parametrize("folds", [None, 3])
def test_twins_and_groups_never_straddle_a_split(rng, role, folds):
    units = rng.integers(20, size=200)
    problem = Recorder(200, **{role: units})
    assess(problem, folds=folds, keep_model=False)
    for train, test in zip(problem.fitted, problem.scored, strict=True):
        assert len(train) + len(test) == 200
        assert not set(units[train]) & set(units[test])


def test_a_copy_in_another_group_is_not_scored():
    twins = np.where(np.arange(100) % 10, np.arange(100), 0)
    problem = Recorder(100, twins=twins, groups=np.arange(100) // 10)
    assert assess(problem).score.rows == 18


@pytest.mark.parametrize("folds", [None, 4])
@pytest.mark.parametrize("times", [np.arange(120)[::-1] // 3, np.arange(120).clip(max=5)])
def test_by_time_the_scored_rows_come_after_the_learned_ones(times, folds):
    problem = Recorder(120, times=times)
    assess(problem, folds=folds, keep_model=False)
    assert len(problem.scored) == (folds or 1)
    for train, test in zip(problem.fitted, problem.scored, strict=True):
        assert times[train].max() < times[test].min()


def test_too_few_groups_are_refused():
    with pytest.raises(DataError, match="3 different groups cannot be split into 5"):
        assess(Recorder(30, groups=np.arange(30) % 3), folds=5)


def test_a_tiny_table_is_learned_whole_and_not_scored():
    problem = Recorder(4)
    assert assess(problem).score is None
    assert [len(rows) for rows in problem.fitted] == [4]


def test_copies_are_twins_but_rows_that_recur_by_chance_are_not(rng):
    measured = rng.normal(size=(50, 3))
    measured[0, 0] = np.nan
    twins = find_twins([np.tile(measured, (3, 1))]).reshape(3, 50)
    assert (twins == twins[0]).all()
    assert len(set(twins[0])) == 50
    assert len(set(find_twins([rng.integers(2, size=(100, 2), dtype=np.int32)]))) == 100
