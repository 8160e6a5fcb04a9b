"""Files written by earlier releases must open and answer as they did. Never change one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass as bp
from backpass.tasks.fitted import ENCODERS, USES
from benchmarks.trust.__main__ import FIXTURES
from benchmarks.trust.specimens import outputs

FILES = sorted(FIXTURES.glob("*.safetensors"))


def data_for(path, saved):
    if path.with_suffix(".csv").exists():
        return path.with_suffix(".csv")
    if "samples" in saved:
        return list(zip(saved["samples"], saved["rates"], strict=True))
    if "data" in saved:
        return saved["data"]
    return [saved[name] for name in sorted(saved) if name.startswith("argument")]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_an_old_file_gives_its_old_answers(path):
    with np.load(path.with_suffix(".npz")) as arrays:
        saved = dict(arrays)
    model, data = bp.load(path), data_for(path, saved)
    assert_allclose(outputs(model, data), saved["outputs"], atol=1e-4, strict=True)
    if getattr(model, "task", None) == "classes":
        assert model.predict(data).astype(str).tolist() == saved["predictions"].tolist()
    elif "predictions" in saved:
        assert_allclose(model.predict(data), saved["predictions"], atol=1e-4)


def test_each_kind_of_model_has_a_fixture():
    models = [bp.load(path) for path in FILES]
    assert {m.encoder.kind for m in models if isinstance(m, bp.FittedModel)} == set(ENCODERS)
    assert {getattr(model, "use", None) for model in models} == {None, *USES}
