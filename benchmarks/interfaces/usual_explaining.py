"""The usual ways to examine the pipeline of `usual`: scikit-learn's tools, and PyTorch's pruning.

python -m benchmarks.interfaces.usual_explaining explain|rules|prune TABLE MODEL [OUT]
"""

import sys

import joblib
import numpy as np
from sklearn.tree import DecisionTreeClassifier, export_text

from benchmarks.interfaces import usual

ROWS_EXPLAINED = 256
STEPS_A_RETRAINING = 2000


def load(table: str, model: str):
    frame = usual.read(table)
    x = usual.with_date_parts(frame.drop(columns=usual.TARGET))
    return joblib.load(model), x, frame


def print_surrogate_tree(pipeline, x) -> None:
    encoded, said = pipeline[0].transform(x), pipeline.predict(x)
    held_out = len(x) // 4
    tree = DecisionTreeClassifier(max_leaf_nodes=20).fit(encoded[held_out:], said[held_out:])
    print(export_text(tree, feature_names=pipeline[0].get_feature_names_out()))
    print(tree.score(encoded[:held_out], said[:held_out]))


def rules(table: str, model: str) -> None:
    print_surrogate_tree(*load(table, model)[:2])


def explain(table: str, model: str, picture: str) -> None:
    """Scores, a tree, the learning curve, permutation importance and six response curves."""
    from matplotlib.figure import Figure
    from sklearn.inspection import partial_dependence, permutation_importance

    pipeline, x, frame = load(table, model)
    print(usual.report(pipeline, frame))
    print_surrogate_tree(pipeline, x)
    numbers = x.select_dtypes("number").columns
    x, y = x[:ROWS_EXPLAINED].astype(dict.fromkeys(numbers, float)), frame[usual.TARGET]
    found = permutation_importance(pipeline, x, y[:ROWS_EXPLAINED], n_repeats=3)
    figure = Figure((16, 6), layout="constrained")
    learning, bars, *panels = figure.subplots(2, 4).flat
    learning.plot(pipeline[-1].loss_curve_)
    bars.barh(x.columns, found.importances_mean)
    ranked = [name for name in x.columns[np.argsort(-found.importances_mean)] if name in numbers]
    for axes, name in zip(panels, ranked, strict=False):
        curve = partial_dependence(pipeline, x.dropna(subset=name), [name], grid_resolution=24)
        axes.plot(curve["grid_values"][0], curve["average"].T)
        axes.set_xlabel(name)
    figure.savefig(picture)


def prune(table: str, model: str, output: str) -> None:
    """As backpass does: remove 40% of the units and retrain, and take less once that does harm."""
    import copy

    import torch
    from torch import nn
    from torch.nn.utils.prune import ln_structured, remove

    from benchmarks.media.with_torch import fit

    pipeline, x, frame = load(table, model)
    x = torch.tensor(pipeline[0].transform(x), dtype=torch.float32)
    y = torch.tensor(np.searchsorted(pipeline.classes_, frame[usual.TARGET]))
    held_out, layers = len(x) // 4, []
    for weight, bias in zip(pipeline[-1].coefs_, pipeline[-1].intercepts_, strict=True):
        linear = nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        layers += [linear, nn.ReLU()]

    def accuracy(network: nn.Module) -> float:
        return float((network(x[:held_out]).argmax(1) == y[:held_out]).float().mean())

    def with_units(network: nn.Module, units: int) -> nn.Module:
        def loss(rows):
            return nn.functional.cross_entropy(network(x[held_out + rows]), y[held_out + rows])

        ln_structured(network[2], "weight", network[2].in_features - units, n=2, dim=1)
        fit(network.parameters(), loss, len(x) - held_out, STEPS_A_RETRAINING, 0.01, 0.01)
        remove(network[2], "weight")
        return network

    best = nn.Sequential(*layers[:-1])
    floor, units, bite = accuracy(best) - 0.005, best[2].in_features, 0.4
    while bite >= 0.05 and units > 1:
        smaller = with_units(copy.deepcopy(best), fewer := int(units * (1 - bite)))
        if accuracy(smaller) >= floor:
            best, units = smaller, fewer
        else:
            bite = bite / 2 if units - fewer > 1 else 0
    torch.save(best, output)


if __name__ == "__main__":
    {"explain": explain, "rules": rules, "prune": prune}[sys.argv[1]](*sys.argv[2:])
