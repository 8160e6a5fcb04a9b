import numpy as np
import pytest
import soundfile
from PIL import Image

import backpass as bp


def stripes(rng, upright, size=(12, 12)):
    wave = np.sin(np.indices(size)[int(upright)] * 12 / size[int(upright)] + rng.uniform(0, 6))
    return (127 + 80 * wave + rng.normal(0, 15, size)).clip(0, 255).astype(np.uint8)


def glide(rng, rising, rate=8000, pitch=1.0):
    seconds = rng.uniform(0.3, 0.6)
    hertz = np.linspace(400, 1600, int(rate * seconds))[:: 1 if rising else -1] * pitch
    return 0.3 * np.sin(2 * np.pi * hertz.cumsum() / rate) + rng.normal(0, 0.003, len(hertz))


@pytest.fixture(scope="session")
def make():
    """Draws an image of stripes, or a gliding tone."""
    return {"image": stripes, "sound": glide}


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for label in ("level", "upright"):
        (folder / label).mkdir()
        for number in range(20):
            picture = Image.fromarray(stripes(rng, label == "upright"))
            picture.save(folder / label / f"p{number % 5}_{number}.png")
    return folder


@pytest.fixture(scope="session")
def sounds(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    for label in ("down", "up"):
        for number in range(20):
            samples = glide(rng, label == "up", pitch=1 + number % 4 / 20)
            soundfile.write(folder / f"{label}_voice{number % 4}_{number}.wav", samples, 8000)
    return folder


@pytest.fixture(scope="session")
def image_model(images):
    return bp.fit_images(images, epochs=40)


@pytest.fixture(scope="session")
def sound_model(sounds):
    return bp.fit_sounds(sounds, target="{}_*", epochs=30)
