"""Plain PyTorch scripts that follow backpass's recipes. Each command prints a score or answers.

python -m benchmarks.media.with_torch train images|sounds|series TRAIN TEST SEED [MODEL]
python -m benchmarks.media.with_torch predict|evaluate images|sounds|series DATA MODEL
python -m benchmarks.media.with_torch explain images DATA MODEL PICTURE
"""

import functools
import math
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

HORIZON, WINDOW = 100, 33


def fit(parameters, loss, rows, steps, rate, decay):
    optimizer = torch.optim.AdamW(parameters, rate, (0.9, 0.99), weight_decay=decay, fused=True)
    order = torch.cat([torch.randperm(rows) for _ in range(steps * 32 // rows + 1)])
    for step in range(steps):
        done = (step + 0.5) / steps
        optimizer.param_groups[0]["lr"] = rate * min(done / 0.05, (1 - done) / 0.95)
        optimizer.zero_grad()
        loss(order[32 * step : 32 * step + 32]).backward()
        optimizer.step()


def read_image(file):
    from PIL import Image

    image = Image.open(file)
    image = image if image.width <= 32 else image.resize((28, 36), Image.Resampling.BILINEAR)
    return torch.tensor(np.asarray(image, np.float32))


@functools.cache
def window_and_mel_bands():
    edges = torch.linspace(math.log1p(60 / 700), math.log1p(3800 / 700), 34)
    pitches = torch.log1p(torch.arange(129) * 8000 / 256 / 700)
    bands = (1 - (pitches[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp(0)
    return torch.hann_window(256), bands


def read_sound(file):
    import soundfile

    window, bands = window_and_mel_bands()
    samples = soundfile.read(file, dtype="float32")[0]
    samples -= samples.mean()
    powers = np.add.reduceat(samples**2, np.arange(0, len(samples), 64))
    loud = np.flatnonzero(powers >= powers.max() * 10**-3.5)
    trimmed = torch.tensor(np.pad(samples[loud[0] * 64 : loud[-1] * 64 + 64], 128))
    frames = trimmed.unfold(0, 256, 1)
    frames = frames[torch.linspace(0, len(frames) - 1, 32).long()]
    power = torch.fft.rfft(frames * window).abs() ** 2 @ bands
    return torch.log(power / power.mean() + 1e-4)


def read(kind, path):
    """The samples, and their classes if they have any."""
    if kind == "series":
        return torch.tensor(np.loadtxt(path, np.float32)), None
    files, read_one = sorted(Path(path).glob("*/*")), read_image if kind == "images" else read_sound
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return torch.stack([read_one(file) for file in files])[:, None], torch.tensor(labels)


def fit_classifier(kind, x, y):
    widths = [32, 64, 64] if x.shape[2] <= 16 else [16, 32, 64, 64]
    steps, limits, pool = 800, [[0.12, 0.2, 0.12], [0.2, 0.12, 0.12]], nn.Identity()
    if kind == "sounds":
        steps, limits, pool = 600, [[0.06, 0, 0.06], [0, 0.25, 0.24]], nn.MaxPool2d((4, 1))
    layers, shape = [], x.shape[2:]
    for before, after in zip([1, *widths], widths, strict=False):
        halve = [nn.MaxPool2d(2)] if min(shape) > 5 else []
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), *halve]
        layers += [nn.BatchNorm2d(after), nn.ReLU()]
        shape = [side // 2 for side in shape] if halve else shape
    layers += [pool, nn.Flatten(), nn.Dropout(0.2), nn.LazyLinear(int(y.max()) + 1)]
    model = nn.Sequential(*layers)
    model(x[:2])
    model = model.to(memory_format=torch.channels_last)

    def loss(rows):
        warps = torch.eye(2, 3) + (torch.rand(len(rows), 2, 3) * 2 - 1) * torch.tensor(limits)
        grid = functional.affine_grid(warps, x[rows].shape, align_corners=False)
        batch = functional.grid_sample(x[rows], grid, padding_mode="border", align_corners=False)
        return functional.cross_entropy(model(batch), y[rows], label_smoothing=0.05)

    steps = int(steps * math.sqrt(max(len(x), 250) / 1000))
    fit(model.parameters(), loss, len(x), steps, 5e-3, 0.05)
    return model.eval()


def fit_forecaster(series):
    """One FIR network, with taps 25:5:5, trained one step ahead."""
    rows = series.unfold(0, WINDOW + 1, 1)[:, None]
    layers = [nn.Conv1d(1, 16, 25), nn.Tanh(), nn.Conv1d(16, 16, 5), nn.Tanh(), nn.Conv1d(16, 1, 5)]
    model = nn.Sequential(*layers)

    def loss(chosen):
        window = rows[chosen, :, :-1]
        noisy = window + 0.02 * torch.randn_like(window)
        return functional.mse_loss(model(noisy), rows[chosen, :, -1:])

    thousands = len(series) / 1000
    steps = int(10_000 * min(thousands, thousands**0.25))
    fit(model.parameters(), loss, len(rows), steps, 1e-2, 0.01)
    return model


@torch.no_grad()
def forecast(model, windows):
    for _ in range(HORIZON):
        windows = torch.cat([windows, model(windows[:, None, -WINDOW:])[:, 0]], 1)
    return windows[:, -HORIZON:]


def nmse(forecasts, truth):
    return float(functional.mse_loss(forecasts, truth) / truth.var(correction=0))


@torch.no_grad()
def probabilities(model, x):
    return torch.cat([model(batch) for batch in x.split(256)]).softmax(1)


def accuracy(model, x, y):
    return float((probabilities(model, x).argmax(1) == y).float().mean())


def train(kind, training, test, seed, path=None):
    """Train once, and score on the test data. That of a series follows the training data."""
    torch.manual_seed(int(seed))
    (x, y), (x_test, y_test) = read(kind, training), read(kind, test)
    mean, spread = x.mean(), x.std()
    x, x_test = (x - mean) / spread, (x_test - mean) / spread
    if kind == "series":
        model = fit_forecaster(x)
        print(nmse(forecast(model, x[None, -WINDOW:])[0], x_test[:HORIZON]))
    else:
        model = fit_classifier(kind, x, y)
        print(accuracy(model, x_test, y_test))
    if path is not None:
        torch.save((model, mean, spread), path)


def load(kind, data, path):
    (x, y), (model, mean, spread) = read(kind, data), torch.load(path, weights_only=False)
    return model, (x - mean) / spread, y


def predict(kind, data, path):
    model, x, _ = load(kind, data, path)
    answers = forecast(model, x[None, -WINDOW:]).T if kind == "series" else probabilities(model, x)
    np.savetxt(sys.stdout, answers, "%.6f", ",")


def evaluate(kind, data, path):
    model, x, y = load(kind, data, path)
    if kind != "series":
        print(accuracy(model, x, y))
        return
    stretches = x.unfold(0, WINDOW + HORIZON, max(HORIZON, len(x) // 256))
    print(nmse(forecast(model, stretches[:, :WINDOW]), stretches[:, WINDOW:]))


def explain(kind, data, path, picture):
    """The score, and Captum's integrated gradients for a sample of each of six classes."""
    from captum.attr import IntegratedGradients
    from matplotlib.figure import Figure

    model, x, y = load(kind, data, path)
    print(accuracy(model, x, y))
    rows = np.unique(y, return_index=True)[1][:6]
    shares = IntegratedGradients(model).attribute(x[rows], target=y[rows]).detach()
    figure = Figure((12, 4))
    for axes, image in zip(figure.subplots(2, len(rows)).flat, [*x[rows], *shares], strict=True):
        axes.imshow(image[0])
    figure.savefig(picture)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (train, predict, evaluate, explain)}
    commands[sys.argv[1]](*sys.argv[2:])
