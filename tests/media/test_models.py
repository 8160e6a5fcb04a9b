import shutil

import numpy as np
import pytest

import backpass as bp
from backpass import explain
from backpass.tasks.image.recipes import IntensityStatistics
from backpass.tasks.media.embedder import score_pairs
from backpass.tasks.media.problem import MediaProblem
from backpass.tasks.media.settings import MediaSettings
from backpass.tasks.sound.spectrum import LogMel, mel_bands


def test_new_images_of_other_sizes(image_model, make, rng):
    new = [make["image"](rng, at % 2, (12 + 3 * at, 40 - at)) for at in range(10)]
    assert image_model.predict(new).tolist() == ["level", "upright"] * 5


def test_new_sounds_at_another_rate(sound_model, make, rng):
    new = [(make["sound"](rng, at % 2, 22050), 22050) for at in range(10)]
    assert sound_model.predict(new).tolist() == ["down", "up"] * 5


@pytest.mark.parametrize("kind", ["image", "sound"])
def test_a_file_gives_the_same_answers_alone_as_in_a_batch(kind, request, tmp_path):
    folder, model = map(request.getfixturevalue, (f"{kind}s", f"{kind}_model"))
    files = sorted(folder.rglob("*.*"))
    bp.save(model, tmp_path / "model")
    loaded = bp.load(tmp_path / "model")
    alone = np.concatenate([loaded.predict_proba(file) for file in files])
    assert alone == pytest.approx(model.predict_proba(files), abs=1e-6)
    assert loaded.evaluate(folder)["accuracy"] == 1
    content = (tmp_path / "model").read_bytes()
    assert folder.name.encode() not in content
    assert files[0].stem.encode() not in content


def test_log_mel_equals_an_fft(rng):
    frames = rng.normal(size=(2, 5, 64))
    power = (
        abs(np.fft.rfft(frames * np.sin(np.pi * (np.arange(64) + 0.5) / 64) ** 2)[..., :32]) ** 2
    )
    power = power @ mel_bands(np.arange(32) * 2000 / 64, 2000)
    wanted = np.log(power / power.mean((1, 2), keepdims=True) + 1e-4)
    assert LogMel(2000, 64)(frames) == pytest.approx(wanted, abs=1e-3)


def test_intensity_statistics(rng):
    x = rng.gamma(2, size=(3, 5, 7, 1))
    wanted = np.hstack([f(x, axis=(1, 2)) for f in (np.mean, np.median, np.var, np.min, np.max)])
    assert IntensityStatistics()(x)[:, :5] == pytest.approx(wanted, abs=1e-4)


def test_the_other_recipes(images, sounds, tmp_path):
    bp.save(bp.fit_images(images, recipe="statistics", epochs=60), tmp_path / "model")
    assert bp.load(tmp_path / "model").evaluate(images)["accuracy"] == 1
    dense = bp.fit_sounds(sounds, target="{}_*", recipe="dense", epochs=30, groups="*_{}_*")
    assert sum(name.endswith("weight") for name in dense.network.parameters()) == 5
    assert dense.training["epochs"] == 30
    assert (dense.training["score"]["rows"], dense.training["score"]["accuracy"]) == (10, 1)


def test_copies_and_groups_stay_together(images, tmp_path):
    folder = shutil.copytree(images, tmp_path / "copy")
    for file in list(folder.rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem}_again"))
    cases = MediaProblem("image", folder, MediaSettings()).cases
    assert len(set(zip(cases.twins, cases.folds(5, 0), strict=True))) == 40
    cases = MediaProblem("image", folder, MediaSettings(), groups="{}_*").cases
    assert len(set(zip(cases.groups, cases.folds(5, 0), strict=True))) == 5


def test_folders_of_a_split_are_not_classes(images, tmp_path):
    for part in ("train", "test"):
        shutil.copytree(images, tmp_path / part)
    with pytest.raises(bp.DataError, match="already split"):
        bp.fit_images(tmp_path)


def test_equal_error_rate_by_hand():
    score = score_pairs(np.array([1, 2, 3, 6, 4, 7, 8, 9.0]), np.arange(8) < 4, 8)
    assert (score["equal_error_rate"], score["threshold"], score["auc"]) == (0.25, 5, 15 / 16)


def test_an_embedding_verifies_identities_that_it_never_saw(rng, tmp_path):
    looks = rng.random((24, 4, 1)).repeat(3, 1).repeat(12, 2)
    y = np.arange(24).repeat(5)
    x = looks[y] + rng.normal(0, 0.03, (120, 12, 12))
    bp.save(bp.fit_images(x[:100], y[:100], embedding=8, epochs=5), tmp_path / "model")
    model = bp.load(tmp_path / "model")
    assert np.linalg.norm(model.predict(x), axis=1) == pytest.approx(1, abs=1e-5)
    assert model.evaluate(x[100:], y[100:])["auc"] > 0.95
    rate = model.evaluate(x[100:], y[100:])["equal_error_rate"]
    assert f"{rate:.2%}" in explain.report(model, x[100:], y[100:]).html
    assert np.mean(model.verify(x[100:101], x[100:]) == (y[100:] == 20)) >= 0.75
    assert bp.adapt(model, x[100:], y[100:]).evaluate(x[100:], y[100:])["auc"] > 0.95


def test_a_folder_called_none_is_a_class_beside_numbers(images, tmp_path):
    for source, name in (("level", "none"), ("upright", "1"), ("upright", "2")):
        shutil.copytree(images / source, tmp_path / name)
    problem = MediaProblem("image", tmp_path, MediaSettings())
    assert (problem.target.classes[0].tolist(), len(problem.cases)) == (["1", "2", "none"], 60)


def test_pixels_on_another_scale_are_refused(image_model, images, make, rng):
    x = np.array([make["image"](rng, at % 2) for at in range(8)])
    with pytest.raises(bp.DataError, match="divide them by 255"):
        image_model.predict(x.astype(float))
    of_floats = bp.fit_images(x.astype(float), [0, 1] * 4, epochs=1)
    assert len(of_floats.predict(np.zeros((1, 12, 12)))) == 1
    with pytest.raises(bp.DataError, match="floats far above 1"):
        of_floats.predict(images)


def test_going_on_learns_the_new_rows_and_spares_the_scored_model(images):
    problem, rows = MediaProblem("image", images, MediaSettings(epochs=80)), np.arange(40)
    scored = problem.fit(rows[:20])
    before = scored.predict_proba(images)
    assert problem.outputs(scored, rows)[:, 0] == pytest.approx(before, abs=1e-5)
    final = problem.fit_further(rows)
    assert np.array_equal(scored.predict_proba(images), before)
    assert (scored.evaluate(images)["accuracy"], final.evaluate(images)["accuracy"]) == (0.5, 1)
    assert (final.training["rows"], final.training["epochs"]) == (40, 120)


@pytest.mark.parametrize(("dtype", "brightest"), [(np.int16, 255), (np.int64, 1)])
def test_whole_numbers_that_would_be_read_as_black_are_refused(image_model, dtype, brightest):
    with pytest.raises(bp.DataError, match="nearly black"):
        image_model.predict((np.eye(12) * brightest).astype(dtype)[None])


def test_a_model_of_sounds_is_pruned(sound_model, sounds, tmp_path):
    pruned = explain.prune(sound_model, sounds, keep=0.25)
    bp.save(pruned.model, tmp_path / "smaller")
    assert pruned.after.weights < pruned.before.weights / 10
    assert bp.load(tmp_path / "smaller").evaluate(sounds)["accuracy"] == 1
