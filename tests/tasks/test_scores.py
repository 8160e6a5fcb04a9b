import json

import numpy as np
import pytest
from sklearn import metrics

from backpass.data import Target
from backpass.tasks.scores import score_outputs


@pytest.mark.parametrize("classes", [2, 4])
def test_class_figures_equal_scikit_learns(rng, classes):
    truth, weights = rng.integers(classes, size=200), rng.uniform(0.5, 2, 200)
    shares = rng.dirichlet(np.ones(classes), 20)[rng.integers(20, size=200)]
    predicted = shares.argmax(1)
    target = Target.from_values(truth, task="classes")
    score = score_outputs(target, shares[:, None], truth[:, None], [1], weights)

    def reference(metric, given, **options):
        return pytest.approx(metric(truth, given, sample_weight=weights, **options))

    assert score["accuracy"] == reference(metrics.accuracy_score, predicted)
    assert score["baseline_accuracy"] == reference(metrics.accuracy_score, np.ones(200))
    assert score["balanced_accuracy"] == reference(metrics.balanced_accuracy_score, predicted)
    assert score["log_loss"] == reference(metrics.log_loss, shares)
    assert score["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    for key in ("precision", "recall", "f1"):
        metric = getattr(metrics, f"{key}_score")
        assert [row[key] for row in score["classes"]] == reference(metric, predicted, average=None)
    if classes == 2:
        assert score["auc"] == reference(metrics.roc_auc_score, shares[:, 1])


def test_a_perfect_score_on_few_rows_has_a_wide_interval():
    truth = np.arange(10) % 2
    target = Target.from_values(truth, task="classes")
    score = score_outputs(target, np.eye(2)[truth][:, None], truth[:, None], [0])
    assert score["accuracy_interval"] == pytest.approx([0.7225, 1], abs=1e-4)


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_number_figures_equal_scikit_learns_at_any_scale(rng, scale):
    truth = rng.normal(size=(50, 1))
    predicted = truth + rng.normal(size=(50, 1)) / 3
    score = score_outputs(Target.from_values(truth), predicted * scale, truth * scale, [0])
    assert score["rmse"] / scale == pytest.approx(metrics.root_mean_squared_error(truth, predicted))
    assert score["mae"] / scale == pytest.approx(metrics.mean_absolute_error(truth, predicted))
    assert score["r2"] == pytest.approx(metrics.r2_score(truth, predicted))


def test_undefined_figures_are_null_in_json():
    truth = np.ones((3, 1))
    score = score_outputs(Target.from_values(truth, task="numbers"), truth + 1, truth, [0])
    assert json.loads(json.dumps(score.to_json(), allow_nan=False))["r2"] is None
