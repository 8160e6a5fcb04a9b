"""Two worked examples from the literature, through the compiled trainer, to every digit."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose


def example(name):
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_mazurs_table():
    mazur = example("mazur")
    trainer, x, y = mazur.make_trainer(), mazur.X, mazur.Y
    model = trainer.model
    eight_places = {"rtol": 0, "atol": 5e-9}
    assert_allclose(model(x), [[0.75136507, 0.77292847]], **eight_places)

    assert trainer.train(x, y).loss == pytest.approx([0.298371108760], abs=5e-13)
    assert trainer.evaluate(x, y) == pytest.approx(0.291027773694, abs=5e-13)
    hidden = [[0.14978072, 0.19956143], [0.24975114, 0.29950229]]
    output = [[0.35891648, 0.40866619], [0.51130127, 0.56137012]]
    assert_allclose([model[0].weight.T, model[2].weight.T], [hidden, output], **eight_places)

    trainer.train(x, y, epochs=9999)
    assert trainer.evaluate(x, y) == pytest.approx(3.510187783e-5, abs=5e-15)
    assert_allclose(model(x), [[0.01591362, 0.98406427]], **eight_places)


def test_the_pdp_handbooks_xor_run():
    xor = example("xor")
    trainer = xor.make_trainer()
    assert xor.sum_of_squares(trainer.model) == pytest.approx(1.0506524, abs=5e-8)
    assert trainer.train(xor.X, xor.Y, epochs=1000, callbacks=[xor.solved]).epochs == 288
    assert xor.sum_of_squares(trainer.model) == pytest.approx(0.0397644, abs=5e-8)
