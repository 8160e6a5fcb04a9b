import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn, optim


def on_triplets(model, batch):
    anchor, positive, negative, *_ = batch
    return losses.triplet(model(anchor), model(positive), model(negative))


def on_pairs(model, batch):
    first, second, first_label, second_label = batch
    return losses.contrastive(model(first), model(second), first_label == second_label)


@pytest.fixture
def clusters(rng):
    """Three classes that differ in one feature, among five of louder noise."""
    labels = rng.integers(0, 3, 150)
    x = rng.normal(size=(150, 6)) * [0.1, 2, 2, 2, 2, 2]
    x[:, 0] += labels
    return x, labels


def test_triplets_reach_every_valid_partner_and_no_other(rng):
    labels = np.array([5, 2, 5, 9, 2, 5])
    drawn = np.array([bp.samplers.triplets(rng, labels) for _ in range(100)])
    for row, label in enumerate(labels):
        alike = set(np.flatnonzero(labels == label)) - {row} or {row}
        assert set(drawn[:, row, 0]) == alike
        assert set(drawn[:, row, 1]) == set(np.flatnonzero(labels != label))


def test_half_of_the_pairs_are_alike(rng):
    labels = np.arange(4000) % 50
    partners = bp.samplers.pairs(rng, labels)
    assert np.mean(labels[partners[:, 0]] == labels) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("objective", "sampler"), [(on_triplets, bp.samplers.triplets), (on_pairs, bp.samplers.pairs)]
)
def test_an_embedding_learns_to_put_a_class_together(clusters, objective, sampler):
    x, labels = clusters
    model = nn.Dense(6, 2)
    trainer = bp.Trainer(model, optimizer=optim.Adam(0.02), objective=objective, sampler=sampler)
    history = trainer.train(x[:100], labels[:100], epochs=80, validation=(x[100:], labels[100:]))
    assert history.validation_loss[-1] < history.validation_loss[0] / 5
    nearest = np.linalg.norm(model(x[100:])[:, None] - model(x[:100]), axis=2).argmin(1)
    assert np.mean(labels[nearest] == labels[100:]) > 0.95


def test_steps_see_the_sampled_rows_and_each_epoch_draws_anew(clusters):
    x, labels = clusters
    weights, drawn = np.linspace(0, 2, 150), []

    def sampler(rng, labels):
        drawn.append(bp.samplers.triplets(rng, labels))
        return drawn[-1]

    model = nn.Dense(6, 2)
    trainer = bp.Trainer(model, optimizer=optim.SGD(0), objective=on_triplets, sampler=sampler)
    history = trainer.train(x, labels, epochs=2, sample_weight=weights)
    assert not np.array_equal(*drawn[-2:])
    for loss, partners in zip(history.loss, drawn[-2:], strict=True):
        expected = losses.triplet(model(x), *model(x)[partners.T]) * weights
        assert loss == pytest.approx(expected.mean(), rel=1e-5)


@pytest.mark.parametrize("partners", [np.full((150, 2), 150), np.zeros((150, 2)), np.arange(150)])
def test_a_sampler_that_gives_no_row_numbers_is_refused(clusters, partners):
    trainer = bp.Trainer(nn.Dense(6, 2), objective=on_triplets, sampler=lambda *_: partners)
    with pytest.raises(bp.SettingError, match="integers from 0 to 149"):
        trainer.train(*clusters)


@pytest.mark.parametrize("labels", [None, np.zeros(150), np.arange(150)])
def test_labels_that_make_no_triplets_are_refused(clusters, labels):
    trainer = bp.Trainer(nn.Dense(6, 2), objective=on_triplets, sampler=bp.samplers.triplets)
    with pytest.raises(bp.DataError, match="label"):
        trainer.train(clusters[0], labels)


def test_the_losses_by_hand():
    origin, far = np.zeros((2, 2)), np.array([[3.0, 4.0], [0.3, 0.4]])
    np.testing.assert_allclose(losses.contrastive(origin, far, np.ones(2)), [12.5, 0.125])
    np.testing.assert_allclose(losses.contrastive(origin, far, np.zeros(2), 2), [0, 1.125])
    np.testing.assert_allclose(losses.triplet(origin, far, far[::-1], 0.5), [5, 0])


def test_the_losses_have_right_gradients_even_at_no_distance(rng):
    a, b, c = rng.normal(size=(3, 6, 4))
    bp.check_gradient(losses.triplet, a, b, c)
    bp.check_gradient(lambda a, b: losses.contrastive(a, b, np.arange(6) % 2, 4), a, b)
    assert np.isfinite(bp.grad(lambda a: losses.triplet(a, a, c, 9).sum())(a)).all()
