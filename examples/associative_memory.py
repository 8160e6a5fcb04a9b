"""A Hopfield-style memory whose weights are learned by recurrent backpropagation.

Units with symmetric weights settle to an equilibrium, given a damaged cue. The loss is on that
equilibrium, and its gradient comes from Almeida and Pineda's second relaxation. With 20 patterns
in 64 units, the memory is far past what Hopfield's own rule can hold.
"""

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

UNITS, PATTERNS, FLIPPED = 64, 20, 0.1


class Memory(nn.Module):
    def __init__(self):
        self.weight = nn.Parameter(np.zeros((UNITS, UNITS)))

    def forward(self, cue):
        symmetric = self.weight + self.weight.T

        def relax(h):
            return (h + bp.tanh(h @ symmetric + cue)) / 2

        return bp.fixed_point(relax, cue, tolerance=1e-4, max_iterations=5000)


def damaged(rng, patterns, copies):
    """Cues with some of their signs flipped, and the patterns that they came from."""
    originals = np.tile(patterns, (copies, 1))
    return np.where(rng.random(originals.shape) < FLIPPED, -originals, originals), originals


def hebbian_recall(patterns, cues):
    """Hopfield's rule of 1982, with the units updated in turn."""
    weight, state = patterns.T @ patterns * (1 - np.eye(UNITS)), cues.copy()
    for unit in np.tile(np.arange(UNITS), 10):
        state[:, unit] = np.where(state @ weight[unit] >= 0, 1, -1)
    return state


def run(seed=0):
    """The share of new cues recalled without one wrong unit: trained, and by Hopfield's rule."""
    rng = np.random.default_rng(seed)
    patterns = rng.choice([-1.0, 1.0], (PATTERNS, UNITS))
    memory = Memory()
    trainer = bp.Trainer(memory, losses.squared_error, optim.Adam(1e-3, clip_norm=1), seed=seed)
    trainer.train(*damaged(rng, patterns, 1000))
    cues, originals = damaged(rng, patterns, 50)
    recalled = np.sign(memory(cues)), hebbian_recall(patterns, cues)
    return [np.mean((each == originals).all(1)) for each in recalled]


if __name__ == "__main__":
    print("Recalled exactly: {:.1%} after training, {:.1%} by Hopfield's rule".format(*run()))
