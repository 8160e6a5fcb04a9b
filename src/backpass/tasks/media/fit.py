"""`fit_images` and `fit_sounds`."""

from __future__ import annotations

from typing import Any

from backpass.errors import SettingError
from backpass.tasks.assess import fit_and_score
from backpass.tasks.fitted import FittedModel
from backpass.tasks.media.embedding import EmbeddingProblem
from backpass.tasks.media.problem import MediaProblem
from backpass.tasks.media.settings import MediaSettings


def fit_images(source: Any, y: Any = None, **options: Any) -> FittedModel:
    """Train on a folder with a subfolder a class, an IDX file, or images and their labels `y`.

    Args:
        target: A pattern such as `"{}_*"` that finds the class in each file's name.
        score: Whether to score the method on held-out samples first, as the command line does.
            The figures are then in `model.training["score"]`. `folds` and `groups` imply it.
        folds: Score by cross-validation.
        groups: A pattern for names, or one value a sample. Groups are held out whole.
        time_budget: Shorten the training to about this many seconds.
        recipe, layers, size, flip, pca, embedding, epochs, batch_size, learning_rate,
            class_weight, seed, progress: As in `MediaSettings`.
    """
    return _fit("image", source, y, **options)


def fit_sounds(source: Any, y: Any = None, **options: Any) -> FittedModel:
    """Train on a folder of clips, or on paths or pairs `(samples, rate)` and their labels `y`.

    The options are those of `fit_images`, less `size`, `flip` and `pca`.
    """
    return _fit("sound", source, y, **options)


def _fit(
    kind: str,
    source: Any,
    y: Any,
    *,
    target: str | None = None,
    groups: Any = None,
    score: bool = False,
    folds: int | None = None,
    time_budget: float | None = None,
    **options: Any,
) -> FittedModel:
    if strangers := options.keys() - MediaSettings.__dataclass_fields__:
        raise SettingError(f"fit_{kind}s has no option {strangers.pop()!r}.")
    settings = MediaSettings(**options)
    problem = make_problem(kind, source, settings, y=y, pattern=target, groups=groups)
    score = score or groups is not None or settings.embedding is not None
    return fit_and_score(problem, score, folds, settings.seed, time_budget)


def make_problem(kind: str, source: Any, settings: MediaSettings, **labels: Any) -> MediaProblem:
    problem = MediaProblem if settings.embedding is None else EmbeddingProblem
    return problem(kind, source, settings, **labels)
