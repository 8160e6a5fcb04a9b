"""The figures that default settings reach. Each function gives those of one seed.

`score=True` gives the model that `backpass train` saves.
"""

from pathlib import Path

import numpy as np

import backpass as bp
from benchmarks.media import folders

LASER_STEPS = 100
ADAPTING_TAKES = 2


def _standard_split(folder: Path, fit, **options) -> dict[str, float]:
    model = fit(folder / "train", score=True, **options)
    return {"accuracy": model.evaluate(folder / "test")["accuracy"]}


def spoken(data: Path, work: Path, seed: int) -> dict[str, float]:
    return _standard_split(folders.spoken_digits(data, work / "fsdd"), bp.fit_sounds, seed=seed)


def spoken_dense(data: Path, work: Path, seed: int) -> dict[str, float]:
    folder = folders.spoken_digits(data, work / "fsdd")
    return _standard_split(folder, bp.fit_sounds, recipe="dense", seed=seed)


def speakers(data: Path, work: Path, seed: int) -> dict[str, float]:
    """Hold out each speaker, then adapt on two of their clips a digit and score the rest."""
    files = np.array(sorted(folders.spoken_digits(data, work / "fsdd").glob("*/*/*.wav")))
    _, speaker, take = np.array([file.stem.split("_") for file in files]).T
    figures = []
    for name in np.unique(speaker):
        is_new, is_given = speaker == name, take.astype(int) < ADAPTING_TAKES
        model = bp.fit_sounds(files[~is_new], score=True, seed=seed)
        adapted = bp.adapt(model, files[is_new & is_given], seed=seed)
        trials = ((model, is_new), (adapted, is_new & ~is_given), (adapted, ~is_new & is_given))
        figures.append([each.evaluate(files[rows])["accuracy"] for each, rows in trials])
    return dict(zip(("new", "adapted", "earlier speakers"), np.mean(figures, 0), strict=True))


def zip_digits(data: Path, work: Path, seed: int) -> dict[str, float]:
    return _standard_split(folders.zip_digits(data, work / "zip"), bp.fit_images, seed=seed)


def _faces_by_person(data: Path, work: Path) -> np.ndarray:
    folder = folders.faces(data, work / "faces")
    return np.array([sorted((folder / f"s{person}").iterdir()) for person in range(1, 41)])


def faces(data: Path, work: Path, seed: int) -> dict[str, float]:
    """The seed also chooses each person's five training images."""
    folder = folders.halved_faces(data, work, seed)
    return {
        recipe: _standard_split(folder, bp.fit_images, recipe=recipe, seed=seed)["accuracy"]
        for recipe in ("convolutional", "statistics")
    }


def face_pairs(data: Path, work: Path, seed: int) -> dict[str, float]:
    people, block = _faces_by_person(data, work), np.arange(40) // 10
    scores = []
    for unseen in range(4):
        model = bp.fit_images(people[block != unseen].ravel(), embedding=128, seed=seed)
        scores.append(model.evaluate(people[block == unseen].ravel()))
    keys = ("equal_error_rate", "auc", "false_accepts", "false_rejects")
    return {key: np.mean([score[key] for score in scores]) for key in keys}


def laser(data: Path, work: Path, seed: int) -> dict[str, float]:
    history = data / "santafe_laser/A.dat"
    following = np.loadtxt(data / "santafe_laser/A.cont")[:LASER_STEPS]
    model = bp.fit_series(history, LASER_STEPS, score=True, seed=seed)
    score = model.evaluate(following, history=history)
    keys = ("one_step_nmse", "nmse", "baseline_one_step_nmse", "baseline_nmse")
    return {key: score[key] for key in keys}


CASES = {
    case.__name__: case
    for case in (spoken, spoken_dense, speakers, zip_digits, faces, face_pairs, laser)
}
