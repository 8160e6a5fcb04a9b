"""Adapt to a new speaker by backpropagation through a decoding graph (Tsunoo and others, 2019).

    BACKPASS_DATA=FOLDER python examples/wfst_adaptation.py

The graph is a weighted finite-state transducer with a chain of states for each digit. Viterbi's
recursion makes it a recurrent layer, so its arcs and the acoustic network can learn together.
"""

import io
import os
import tarfile
from pathlib import Path

import numpy as np
import soundfile

import backpass as bp
from backpass import losses, nn, optim

DIGITS, STATES, FRAMES, BANDS, CONTEXT = 10, 6, 24, 16, 5
IMPOSSIBLE = -1e4


def best_paths(scores, stay, advance):
    """The best path's score through each chain. `scores` is (n, frames, chains, states)."""
    is_first = np.arange(scores.shape[-1]) == 0

    def step(best, frame):
        arrived = bp.pad((best + advance)[..., :-1], [(0, 0), (0, 0), (1, 0)])
        return bp.maximum(best + stay, bp.where(is_first, IMPOSSIBLE, arrived)) + frame, None

    start = bp.where(is_first, scores[:, 0], IMPOSSIBLE)
    return bp.scan(step, start, scores[:, 1:], axis=1)[0][..., -1]


class Recogniser(nn.Module):
    def __init__(self):
        self.acoustic = nn.Sequential(
            nn.Conv1d(BANDS, 96, CONTEXT, padding="same"), nn.ReLU(), nn.Dense(96, DIGITS * STATES)
        )
        self.stay = nn.Parameter(np.zeros((DIGITS, STATES)))
        self.advance = nn.Parameter(np.zeros((DIGITS, STATES)))

    def forward(self, spectra):
        scores = bp.log_softmax(self.acoustic(spectra)).reshape(-1, FRAMES, DIGITS, STATES)
        return best_paths(scores, self.stay, self.advance) * (4 / FRAMES)


def spectra(samples):
    loud = np.flatnonzero(abs(samples) > 0.03 * abs(samples).max())
    starts = np.linspace(loud[0], loud[-1], FRAMES).astype(int)
    frames = np.pad(samples, 128)[starts[:, None] + np.arange(256)] * np.hanning(256)
    edges = np.geomspace(12, 130, BANDS + 1)[:-1].astype(int) - 10
    power = np.add.reduceat(abs(np.fft.rfft(frames)) ** 2, edges, axis=1)
    return np.log(power / power.mean() + 1e-4) / 3 + 1


def read(data):
    with tarfile.open(data / "fsdd/recordings.tar.gz") as archive:
        files = {Path(m.name).stem: archive.extractfile(m).read() for m in archive if m.isfile()}
    digit, speaker, take = np.array([name.split("_") for name in files]).T
    x = np.array([spectra(soundfile.read(io.BytesIO(each))[0]) for each in files.values()])
    return x, digit.astype(int), speaker, take.astype(int)


def run(data, new_speaker="george"):
    """The accuracy on the new speaker, before and after adapting on two clips a digit."""
    x, digit, speaker, take = read(data)
    known = speaker != new_speaker
    given, scored = ~known & (take < 2), ~known & (take >= 2)
    model = Recogniser().initialize(0)

    # The acoustic network first learns from frames that are shared evenly among a digit's states.
    states = digit[:, None] * STATES + np.arange(FRAMES) * STATES // FRAMES
    trainer = bp.Trainer(model.acoustic, losses.softmax_cross_entropy, optim.Adam(3e-3))
    trainer.train(x[known], states[known], epochs=20)
    before = np.mean(model(x[scored]).argmax(1) == digit[scored])

    optimizer = optim.Adam(1e-3, rates={"stay": 0.02, "advance": 0.02})
    bp.Trainer(model, losses.softmax_cross_entropy, optimizer).train(x[given], digit[given], 60)
    after = np.mean(model(x[scored]).argmax(1) == digit[scored])
    print(f"{new_speaker}: {before:.1%} before adapting, and {after:.1%} after")
    return before, after


if __name__ == "__main__":
    if not os.environ.get("BACKPASS_DATA"):
        raise SystemExit("Set BACKPASS_DATA to a folder that holds fsdd/ (see docs/data-sets.md).")
    run(Path(os.environ["BACKPASS_DATA"]))
