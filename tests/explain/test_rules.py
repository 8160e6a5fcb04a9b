import datetime
import itertools
import json

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeRegressor

import backpass as bp
from backpass import explain
from backpass.explain.rule_tree import Tree


def holds(condition, row):
    value = row[condition["column"]]
    if value is None:
        return condition["empty"]
    if "in" in condition or "not_in" in condition:
        return value in condition.get("in", [value]) and value not in condition.get("not_in", [])
    return condition.get("above", -np.inf) < value <= condition.get("at_most", np.inf)


def test_the_command_recovers_the_concept_and_its_json_can_be_applied(run, loan_files, loans):
    status, out, _ = run("rules", *loan_files, "--json")
    found = json.loads(out)
    assert status == 0 and found["fidelity"] > 0.97 and len(found["rules"]) <= 3
    assert sum(rule["coverage"] for rule in found["rules"]) == pytest.approx(1)
    assert {x["column"] for rule in found["rules"] for x in rule["conditions"]} == {
        "income",
        "home",
    }
    answers = [
        next(x["prediction"] for x in found["rules"] if all(holds(y, row) for y in x["conditions"]))
        for row in loans.iter_rows(named=True)
    ]
    assert np.mean(loans["granted"].to_numpy() == answers) > 0.97


def test_the_first_monk_s_problem_takes_few_rules():
    every = np.array(list(itertools.product(*(range(1, n + 1) for n in (3, 3, 2, 3, 4, 2)))))
    table = pl.DataFrame(every.astype(str), [f"a{at}" for at in range(1, 7)])
    truth = (every[:, 0] == every[:, 1]) | (every[:, 4] == 1)
    found = explain.rules(bp.Classifier(random_state=0).fit(table, truth), table)
    assert len(found.rules) <= 8 and found.fidelity == 1
    assert (found.predict(table) == truth).all()


def test_rules_for_numbers_speak_of_dates_and_gaps(rng):
    days, has_size = rng.integers(700, size=500), rng.random(500) < 0.7
    table = pl.DataFrame(
        {
            "sold": [datetime.date(2020, 1, 1) + datetime.timedelta(int(x)) for x in days],
            "size": np.where(has_size, rng.normal(size=500), np.nan),
        }
    )
    model = bp.Regressor(random_state=0).fit(table, 1000 + 300.0 * (days > 365) + 500 * has_size)
    found = explain.rules(model, table, max_rules=4)
    assert len(found.rules) <= 4 and found.fidelity > 0.9
    assert "empty" in str(found) and ("2020-12-" in str(found) or "2021-01-" in str(found))
    shares = explain.integrated_gradients(model, table[:20])
    np.testing.assert_allclose(shares.values.sum(1), shares.change, rtol=0.01, atol=0.01)
    assert "Residuals" in explain.report(model, table, model.predict(table)).html


def test_too_few_rows_are_refused(loan_model, loans):
    with pytest.raises(bp.DataError, match="too few"):
        explain.rules(loan_model, loans[:5])


def test_the_tree_finds_the_leaves_of_scikit_learn(rng):
    ranks = rng.integers(0, [2, 7, 33], (400, 3))
    targets = np.maximum(rng.normal(size=(400, 2)) + np.sin(ranks[:, 1:]), 0)
    leaf = np.zeros(400, int)
    for node, branch in enumerate(Tree(list(ranks.T)).grow(targets, 9), start=1):
        leaf[branch.rows] = node
    theirs = DecisionTreeRegressor(max_leaf_nodes=9, min_samples_leaf=5).fit(ranks, targets)
    assert len(set(zip(leaf, theirs.apply(ranks), strict=True))) == len(set(leaf)) == 9
