import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backpass as bp
from backpass import losses, optim


def test_early_stopping_restores_the_best_epoch(linear, x, y):
    trainer = linear(optim.SGD(0.02))
    halfway = (y + x @ trainer.model.weight) / 2
    history = trainer.train(x, y, epochs=100, validation=(x, halfway), patience=3)
    assert history.stopped_early
    assert 1 < history.best_epoch == history.epochs - 3 == len(history.validation_loss) - 3
    assert trainer.evaluate(x, halfway) == min(history.validation_loss)


def test_a_share_of_the_rows_is_held_out_of_training(linear, x, y):
    trainer = linear(optim.SGD(0))
    history = trainer.train(x, y, epochs=2, validation=0.2)
    assert trainer.steps == 4
    whole = 0.8 * history.loss[0] + 0.2 * history.validation_loss[0]
    assert whole == pytest.approx(trainer.evaluate(x, y))


def test_only_true_from_a_callback_stops(linear, x, y):
    callbacks = [lambda *_: 1, lambda *_: np.ones(2), lambda _, h: np.equal(h.epochs, 3)]
    history = linear().train(x, y, epochs=9, callbacks=callbacks)
    assert (history.epochs, history.stopped_early) == (3, True)


def test_a_callback_can_change_the_rate(linear, x, y):
    halted, once = linear(), linear()
    halted.train(x, y, epochs=4, callbacks=[lambda t, _: setattr(t.optimizer, "rate", 0)])
    once.train(x, y)
    assert_array_equal(halted.model.weight, once.model.weight)


def test_divergence_names_the_step_and_training_can_resume(linear, x, y):
    trainer = linear(optim.SGD(1e30))
    with pytest.raises(bp.DivergenceError, match=r"step 7 \(epoch 3\).*learning rate \(now 1e\+30"):
        trainer.train(x, y, epochs=10**9)
    trainer.optimizer.rate = 0.1
    assert trainer.train(x, y, epochs=100).loss[-1] < 1e-6


def test_a_last_step_that_overflows_does_not_reach_the_model(linear, x, y):
    trainer = linear(optim.SGD(1e308))
    with pytest.raises(bp.DivergenceError, match="a weight"):
        trainer.train(x[:4], 1e9 * y[:4])
    assert np.isfinite(trainer.model.weight).all()


def test_a_loss_that_never_was_finite_is_not_blamed_on_the_rate(linear, x, y):
    trainer = linear(loss=losses.hellinger)
    trainer.model.bias = -100
    with pytest.raises(bp.DivergenceError, match="before any update"):
        trainer.train(x, abs(y))


def test_ctrl_c_keeps_the_steps_taken(linear, x, y):
    def interrupt(step):
        if step == 40_000:
            signal.raise_signal(signal.SIGINT)
        return 1

    trainer = linear(optim.SGD(0.1, schedule=interrupt))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.train(x, y, epochs=10**9)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 < trainer.steps <= 40_000
    assert trainer.evaluate(x, y) < 1e-12


def test_the_bar_goes_to_standard_error_and_only_when_watched_or_asked(linear, x, y, capsys):
    linear().train(x, y)
    assert capsys.readouterr() == ("", "")
    linear(progress=True).train(x, y, epochs=2, validation=(x, y))
    out, err = capsys.readouterr()
    assert (out, "epoch 2/2" in err, "validation" in err) == ("", True, True)
