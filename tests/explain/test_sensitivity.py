import numpy as np
import polars as pl
import pytest

import backpass as bp
from backpass import explain, nn


def test_gradients_are_the_slopes(network, rng):
    x, step = rng.normal(size=(4, 3)), 1e-6 * np.eye(3)
    slopes = [(network(x + each) - network(x - each))[:, 1] / 2e-6 for each in step]
    found = explain.gradients(network, x, output=1)
    np.testing.assert_allclose(found.values, np.transpose(slopes), atol=1e-8)


def test_a_table_s_gradients_are_per_unit_of_the_column(loan_model, loans):
    rows = loans.filter((pl.col("income") - 5e4).abs() < 1000, pl.col("home") != "own")
    low, high = (rows.with_columns(pl.col("income") + shift) for shift in (-2, 2))
    slopes = (loan_model.predict_proba(high) - loan_model.predict_proba(low))[:, 1] / 4
    found = explain.gradients(loan_model, rows, output="yes")
    assert np.median(found.values[:, found.columns.index("income")] / slopes) == pytest.approx(
        1, abs=0.01
    )


def test_integrated_gradients_match_a_fine_sum(network, rng):
    x, baseline = rng.normal(size=(3, 3)), rng.normal(size=(1, 3))
    shares = (np.arange(2000) + 0.5)[:, None, None] / 2000
    points = (baseline + shares * (x - baseline)).reshape(-1, 3)
    slopes = bp.grad(lambda at: network(at)[:, 0].sum())(points).reshape(-1, 3, 3).mean(0)
    found = explain.integrated_gradients(network, x, output=0, baseline=baseline)
    np.testing.assert_allclose(found.values, slopes * (x - baseline), atol=1e-4)


def test_integrated_gradients_find_a_sudden_step():
    network = nn.Sequential(nn.Dense(1, 1), nn.Sigmoid(), nn.Dense(1, 1))
    network[0].weight, network[0].bias, network[2].weight, network[2].bias = 1000, -300, 1, 0
    found = explain.integrated_gradients(network, [[1.0]])
    assert found.values.sum() == pytest.approx(1, rel=0.01)


def test_integrated_gradients_of_columns_sum_to_the_change(loan_model, loans):
    baseline = loans.head(1).with_columns(income=pl.lit(3e4), home=pl.lit("rent"))
    found = explain.integrated_gradients(loan_model, loans[:60], output="yes", baseline=baseline)
    change = loan_model.predict_proba(loans[:60])[:, 1] - loan_model.predict_proba(baseline)[0, 1]
    np.testing.assert_allclose(found.values.sum(1), change, rtol=0.01, atol=1e-5)


@pytest.mark.parametrize(
    "method", [explain.gradients, explain.integrated_gradients, explain.permutation]
)
def test_planted_noise_ranks_last(method, loan_model, loans):
    assert set(list(method(loan_model, loans, rows=slice(100)).overall())[2:]) == {
        "noise",
        "colour",
    }


@pytest.mark.parametrize("method", [explain.integrated_gradients, explain.permutation])
def test_one_row_is_explained_by_its_own_reason(method, loan_model, loans):
    row = ((loans["income"] < 3e4) & (loans["home"] == "own")).arg_max()
    assert next(iter(method(loan_model, loans, rows=row).row())) == "home"


def test_response_curves_are_in_the_columns_own_terms(loan_model, loans):
    income, home = (explain.response_curve(loan_model, loans, name) for name in ("income", "home"))
    assert income.outputs == ["no", "yes"]
    assert (
        income.mean[income.grid < 4.5e4, 1].max() < 0.5 < income.mean[income.grid > 5.5e4, 1].min()
    )
    assert home.grid[home.mean[:, 1].argmax()] == "own"


def test_saliency_lies_on_the_spot(spots, reloaded):
    model, images, _ = spots
    found = explain.saliency(reloaded(model), images, rows=[0, 1])
    for values, middle in zip(found.values, (2, 9), strict=True):
        assert np.abs(np.array(np.unravel_index(values.argmax(), (12, 12))) - middle).max() <= 1


def test_a_sound_s_saliency_is_over_its_spectrogram(rng):
    pytest.importorskip("soundfile")
    times, pitches = np.arange(2400) / 8000, [400, 2500] * 16
    clips = [(np.sin(2 * np.pi * x * times) + rng.normal(0, 0.05, 2400), 8000) for x in pitches]
    model = bp.fit_sounds(clips, pitches, recipe="dense", layers=[8], epochs=40)
    found = explain.saliency(model, clips, rows=[0, 1])
    assert found.values.shape == found.pictures.shape == (2, 32, 32)
    # One tone's presence and the other's absence are equally good evidence.
    tones = found.pictures.mean(1).argmax(1)
    assert abs(found.values[0].sum(0).argmax() - tones).min() <= 1


def test_mistakes_are_named(loan_model, loans):
    with pytest.raises(bp.SettingError, match="'no', 'yes'"):
        explain.gradients(loan_model, loans, output="maybe")
    with pytest.raises(bp.SettingError, match="from 0 to 599"):
        explain.permutation(loan_model, loans, rows=600)
    with pytest.raises(bp.SettingError, match="nearest match is 'income'"):
        explain.response_curve(loan_model, loans, "incom")
    with pytest.raises(bp.SettingError, match="after fit"):
        explain.gradients(bp.Classifier(), loans)


def test_the_sum_is_complete_across_very_steep_ramps(rng):
    middles, heights = rng.uniform(0.1, 0.9, 20), rng.normal(size=20)

    def ramps(x):
        return (bp.clip((x - middles) * 1e7, -1, 1) * heights).sum(1, keepdims=True)

    network = nn.Sequential(nn.Dense(1, 1, bias=False, dtype=np.float64), ramps)
    network[0].weight = [[1.0]]
    found = explain.integrated_gradients(network, np.array([[0.5], [1.0]]))
    assert found.values[:, 0] == pytest.approx(found.change, rel=0.006)
