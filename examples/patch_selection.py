"""Differentiable patch selection (Cordonnier and others, 2021).

A picture has 16 patches. One is a digit, and the others are digits with their pixels shuffled.
A scorer picks two patches for the classifier, and learns where to look from the class alone.
"""

import numpy as np
from sklearn.datasets import load_digits

import backpass as bp
from backpass import losses, nn, optim

PATCHES, CHOSEN, DRAWS, SIGMA = 16, 2, 32, 0.1


def top_k(scores):
    """(..., CHOSEN, patches): a one-hot row for each of the best patches, in order of position."""
    is_best = bp.where(scores[..., None, :] > scores[..., None], 1.0, 0.0).sum(-1) < CHOSEN
    earlier = bp.where(is_best, 1.0, 0.0) @ np.triu(np.ones((PATCHES, PATCHES), np.float32), 1)
    is_turn = earlier[..., None, :] == np.arange(CHOSEN)[:, None]
    return bp.where(is_best[..., None, :] & is_turn, 1.0, 0.0)


def perturbed_rule(delta, out, scores, noise):
    """The mean of indicator times noise, over sigma."""
    gains = (top_k(scores[:, None] + SIGMA * noise) * delta[:, None]).sum((2, 3))
    return (gains[..., None] * noise).mean(1) / SIGMA, None


@bp.custom_gradient(perturbed_rule)
def perturbed_top_k(scores, noise):
    return top_k(scores[:, None] + SIGMA * noise).mean(1)


class Selector(nn.Module):
    def __init__(self):
        self.scorer = nn.Sequential(nn.Dense(64, 16), nn.ReLU(), nn.Dense(16, 1))
        self.reader = nn.Sequential(
            nn.Dense(64, 64), nn.ReLU(), nn.GlobalMaxPool(), nn.Dense(64, 10)
        )

    def select(self, patches):
        scores = self.scorer(patches)[..., 0]
        if not bp.is_training():
            return top_k(scores)
        # Without a fixed range, the scores would outgrow the noise, and learning would stop.
        scores = scores - scores.min(1, keepdims=True)
        scores = scores / (scores.max(1, keepdims=True) + 1e-5)
        return perturbed_top_k(scores, bp.random_normal((scores.shape[0], DRAWS, PATCHES)))

    def forward(self, patches):
        return self.reader(self.select(patches) @ patches)


def run(seed=0):
    """On new pictures: how often the digit is among the chosen patches, and the accuracy."""
    rng, (digits, labels) = np.random.default_rng(seed), load_digits(return_X_y=True)
    x = rng.permuted(rng.choice(digits, (len(digits), PATCHES)), axis=2)
    rows, place = np.arange(len(x)), rng.integers(PATCHES, size=len(x))
    x[rows, place] = digits
    x = ((x - x.mean()) / x.std()).astype(np.float32)

    model, test = Selector(), rows[1400:]
    trainer = bp.Trainer(model, losses.softmax_cross_entropy, optim.Adam(3e-3), seed=seed)
    trainer.train(x[:1400], labels[:1400], epochs=30)
    found = bp.jit(model.select)(x)[test, :, place[test]].sum(1).mean()
    accuracy = np.mean(model(x[test]).argmax(1) == labels[test])
    print(f"digit found {found:.1%} (by chance {CHOSEN / PATCHES:.1%}), accuracy {accuracy:.1%}")
    return found, accuracy


if __name__ == "__main__":
    run()
