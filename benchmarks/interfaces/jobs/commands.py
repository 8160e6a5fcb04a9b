"""Whole commands on images, sounds and series, and those that examine a model.

A size counts files or rows, unless the name says not.
"""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from benchmarks.interfaces.inputs import table_csv, table_model, usual_model
from benchmarks.interfaces.job import Case, Job, Work, backpass_command, kept, python_module

CLASSES = 10
TRAINING_SIZES = {"images": 300, "sounds": 300, "series": 400}
HORIZON = 100
with_torch = partial(python_module, "benchmarks.media.with_torch")
usual_explaining = partial(python_module, "benchmarks.interfaces.usual_explaining")


def write_image(path: Path, look: np.random.Generator, rng: np.random.Generator) -> None:
    """A class is a blurred pattern, which each JPEG shows under a stronger one of its own."""
    coarse = 128 + 20 * look.normal(size=(14, 12)) + 30 * rng.normal(size=(14, 12))
    image = Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((184, 224))
    image.save(path.with_suffix(".jpg"))


def write_sound(path: Path, look: np.random.Generator, rng: np.random.Generator) -> None:
    """A class is a tune of four pitches, which each clip glides through at its own pace."""
    pitches = look.uniform(300, 2000, 4) * rng.uniform(0.85, 1.15)
    hertz = np.interp(np.linspace(0, 3, rng.integers(2500, 5000)), range(4), pitches)
    samples = 0.3 * np.sin(2 * np.pi * hertz.cumsum() / 8000) + rng.normal(0, 0.1, len(hertz))
    soundfile.write(path.with_suffix(".wav"), samples, 8000)


@kept("")
def data(path: Path, case: Case, kind: str, size: int) -> None:
    rng = np.random.default_rng([case.seed, size])
    if kind == "series":
        periods = np.random.default_rng(case.seed).uniform(5, 25, 2)
        quick, slow = np.sin(2 * np.pi * np.arange(size) / periods[:, None])
        np.savetxt(path, quick * (1.5 + slow) + rng.normal(0, 0.05, size), "%.4f")
        return
    write = write_image if kind == "images" else write_sound
    for number in range(size):
        folder = path / f"class {number % CLASSES}"
        folder.mkdir(parents=True, exist_ok=True)
        write(folder / str(number), np.random.default_rng([case.seed, 0, number % CLASSES]), rng)


def training(kind: str, case: Case, size: int, output: Path) -> Work:
    options = ("--horizon", HORIZON) if kind == "series" else ()
    return backpass_command("train", data(case, kind, size), *options, "-o", output)


def torch_training(kind: str, case: Case, size: int, output: Path) -> Work:
    """It trains once. backpass trains and scores, and then goes on to learn from all the data."""
    test = data(case, kind, max(size // 5, HORIZON if kind == "series" else 0))
    return with_torch("train", kind, data(case, kind, size), test, case.seed, output)


@kept(".safetensors")
def model(path: Path, case: Case, kind: str) -> None:
    subprocess.run(
        training(kind, case, TRAINING_SIZES[kind], path), check=True, capture_output=True
    )


@kept(".pt")
def torch_model(path: Path, case: Case, kind: str) -> None:
    command = torch_training(kind, case, TRAINING_SIZES[kind], path)
    subprocess.run(command, check=True, capture_output=True)


def train(kind: str) -> Job:
    return Job(
        f"backpass train, {kind}",
        TRAINING_SIZES[kind],
        lambda case: training(kind, case, case.size, case.folder / "out"),
        lambda case: torch_training(kind, case, case.size, case.folder / "out"),
    )


def use(verb: str, kind: str, size: int) -> Job:
    return Job(
        f"backpass {verb}, {kind}",
        size,
        lambda case: backpass_command(verb, model(case, kind), data(case, kind, case.size)),
        lambda case: with_torch(verb, kind, data(case, kind, case.size), torch_model(case, kind)),
    )


def on_table(verb: str, output: str | None = None, usual_output: str | None = None) -> Job:
    def ours(case: Case) -> Work:
        options = ("-o", case.folder / output) if output else ()
        return backpass_command(verb, table_model(case), table_csv(case, case.size), *options)

    def usual(case: Case) -> Work:
        options = [case.folder / usual_output] if usual_output else []
        return usual_explaining(verb, table_csv(case, case.size), usual_model(case), *options)

    return Job(f"backpass {verb}, table", 5000, ours, usual)


def on_images(verb: str, output: str, case: Case) -> Work:
    folder = data(case, "images", case.size)
    return backpass_command(verb, model(case, "images"), folder, "-o", case.folder / output)


def captum(case: Case) -> Work:
    folder, picture = data(case, "images", case.size), case.folder / "out.svg"
    return with_torch("explain", "images", folder, torch_model(case, "images"), picture)


def show(case: Case) -> Work:
    sizes = f"{case.size},{case.size},{case.size}"
    return backpass_command("show", "--sizes", sizes, "-o", case.folder / "out.html")


JOBS = [
    *map(train, TRAINING_SIZES),
    *(
        use(verb, kind, size)
        for kind, size in (("images", 300), ("sounds", 300), ("series", 4000))
        for verb in ("predict", "evaluate")
    ),
    on_table("explain", "out.html", "out.svg"),
    Job("backpass explain, images", 300, partial(on_images, "explain", "out.html"), captum),
    on_table("rules"),
    on_table("prune", "out", "out"),
    Job("backpass prune, images", 100, partial(on_images, "prune", "out")),
    Job("backpass show, by units", 50, show),
]
