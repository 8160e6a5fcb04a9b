"""Plain PyTorch scripts: read, train once with backpass's recipe, and print the test score.

python -m benchmarks.media.with_torch images|spoken|laser TRAIN TEST SEED
"""

import math
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
from PIL import Image
from torch import nn
from torch.nn import functional


def fit(parameters, loss, rows, steps, rate, decay):
    optimizer = torch.optim.AdamW(parameters, rate, (0.9, 0.99), weight_decay=decay, fused=True)
    order = torch.cat([torch.randperm(rows) for _ in range(steps * 32 // rows + 1)])
    for step in range(steps):
        done = (step + 0.5) / steps
        optimizer.param_groups[0]["lr"] = rate * min(done / 0.05, (1 - done) / 0.95)
        optimizer.zero_grad()
        loss(order[32 * step : 32 * step + 32]).backward()
        optimizer.step()


def read_folder(folder, read):
    files = sorted(Path(folder).glob("*/*"))
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return torch.stack([read(file) for file in files])[:, None], torch.tensor(labels)


def classify(folders, read, widths, steps, limits, pool=nn.Identity):
    (x, y), (x_test, y_test) = (read_folder(folder, read) for folder in folders)
    x, x_test = ((each - x.mean()) / x.std() for each in (x, x_test))
    layers, shape = [], x.shape[2:]
    for before, after in zip([1, *widths], widths, strict=False):
        halve = [nn.MaxPool2d(2)] if min(shape) > 5 else []
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), *halve]
        layers += [nn.BatchNorm2d(after), nn.ReLU()]
        shape = [side // 2 for side in shape] if halve else shape
    layers += [pool(), nn.Flatten(), nn.Dropout(0.2), nn.LazyLinear(int(y.max()) + 1)]
    model = nn.Sequential(*layers)
    model(x[:2])
    model = model.to(memory_format=torch.channels_last)

    def loss(rows):
        warps = torch.eye(2, 3) + (torch.rand(len(rows), 2, 3) * 2 - 1) * torch.tensor(limits)
        grid = functional.affine_grid(warps, x[rows].shape, align_corners=False)
        batch = functional.grid_sample(x[rows], grid, padding_mode="border", align_corners=False)
        return functional.cross_entropy(model(batch), y[rows], label_smoothing=0.05)

    fit(
        model.parameters(),
        loss,
        len(x),
        int(steps * math.sqrt(max(len(x), 250) / 1000)),
        5e-3,
        0.05,
    )
    with torch.no_grad():
        return (model.eval()(x_test).argmax(1) == y_test).float().mean()


def images(*folders):
    def read(file):
        image = Image.open(file)
        image = image if image.width <= 32 else image.resize((28, 36), Image.Resampling.BILINEAR)
        return torch.tensor(np.asarray(image, np.float32))

    is_small = len(read(next(Path(folders[0]).glob("*/*")))) <= 16
    widths = [32, 64, 64] if is_small else [16, 32, 64, 64]
    return classify(folders, read, widths, 800, [[0.12, 0.2, 0.12], [0.2, 0.12, 0.12]])


def spoken(*folders):
    edges = torch.linspace(math.log1p(60 / 700), math.log1p(3800 / 700), 34)
    pitches = torch.log1p(torch.arange(129) * 8000 / 256 / 700)
    bands = (1 - (pitches[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp(0)
    window = torch.hann_window(256)

    def read(file):
        samples = soundfile.read(file, dtype="float32")[0]
        samples -= samples.mean()
        powers = np.add.reduceat(samples**2, np.arange(0, len(samples), 64))
        loud = np.flatnonzero(powers >= powers.max() * 10**-3.5)
        frames = torch.tensor(np.pad(samples[loud[0] * 64 : loud[-1] * 64 + 64], 128)).unfold(
            0, 256, 1
        )
        frames = frames[torch.linspace(0, len(frames) - 1, 32).long()]
        power = torch.fft.rfft(frames * window).abs() ** 2 @ bands
        return torch.log(power / power.mean() + 1e-4)

    limits = [[0.06, 0, 0.06], [0, 0.25, 0.24]]
    return classify(folders, read, [16, 32, 64, 64], 600, limits, lambda: nn.MaxPool2d((4, 1)))


def laser(history, following):
    """One FIR network, with taps 25:5:5, trained one step ahead. It gives the iterated NMSE."""
    series, truth = (torch.tensor(np.loadtxt(f, np.float32)) for f in (history, following))
    series, truth = ((each - series.mean()) / series.std() for each in (series, truth[:100]))
    rows = series.unfold(0, 34, 1)[:, None]
    layers = [nn.Conv1d(1, 16, 25), nn.Tanh(), nn.Conv1d(16, 16, 5), nn.Tanh(), nn.Conv1d(16, 1, 5)]
    model = nn.Sequential(*layers)

    def loss(chosen):
        window = rows[chosen, :, :-1]
        noisy = window + 0.02 * torch.randn_like(window)
        return functional.mse_loss(model(noisy), rows[chosen, :, -1:])

    fit(model.parameters(), loss, len(rows), 10_000, 1e-2, 0.01)
    with torch.no_grad():
        for _ in truth:
            series = torch.cat([series, model(series[None, -33:])[0]])
    return functional.mse_loss(series[-100:], truth) / truth.var(correction=0)


if __name__ == "__main__":
    case, train, test, seed = sys.argv[1:]
    torch.manual_seed(int(seed))
    print(float({"images": images, "spoken": spoken, "laser": laser}[case](train, test)))
