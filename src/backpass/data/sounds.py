"""Decode sounds to one channel at a chosen rate."""

from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backpass.data.folders import Collection, collect
from backpass.errors import DataError
from backpass.extras import import_extra

MOST_SECONDS = 600
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
_CANCELLED = 0.01


class Clip(NamedTuple):
    samples: NDArray[np.float32]
    rate: int


def collect_sounds(source: Any) -> Collection:
    """A folder, a file, a pair `(samples, rate)`, or a list of files or of such pairs."""
    return collect([source] if _is_pair(source) else source, "sound")


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Integral)


def read_clip(sounds: Collection, row: int) -> Clip:
    item = sounds.items[row]
    if isinstance(item, Clip):
        return item
    try:
        samples, rate = _decode(item) if isinstance(item, Path) else _from_memory(item)
        if not samples.size:
            raise ValueError("it has no samples")
        if not np.isfinite(samples).all():
            raise ValueError("some of its samples are NaN or infinite")
    except DataError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        raise DataError(
            f"Cannot read the sound {sounds.place(row)}: {str(reason).rstrip('.')}. "
            "Repair or remove it."
        ) from None
    return Clip(_one_channel(samples), rate)


def _decode(path: Path) -> tuple[NDArray[np.float32], int]:
    soundfile = import_extra("soundfile", "sound", "Reading sounds")
    # Python opens the file, as it has the better messages and takes any name.
    with path.open("rb", 0) as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
        _check_extent(sound.frames, sound.samplerate)
        return sound.read(dtype="float32", always_2d=True), sound.samplerate


def _from_memory(item: Any) -> tuple[NDArray[np.float32], int]:
    if not _is_pair(item):
        raise ValueError("a sound is a path, or a pair (samples, rate)")
    samples = np.asarray(item[0], np.float32)
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > len(samples)):
        raise ValueError(f"samples are (time,) or (time, channels), not {samples.shape}")
    _check_extent(len(samples), item[1])
    return samples if samples.ndim == 2 else samples[:, None], int(item[1])


def _check_extent(samples: int, rate: int) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise ValueError(f"its rate of {rate:,} Hz is not from {LOWEST_RATE:,} to {HIGHEST_RATE:,}")
    if samples > MOST_SECONDS * rate:
        raise ValueError(f"it is longer than the limit of {MOST_SECONDS} seconds")


def _one_channel(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """The channels' mean; or the loudest, where a miswired microphone makes them cancel."""
    if samples.shape[1] == 1:
        return samples[:, 0]
    mean, powers = samples.mean(1), samples.var(0)
    return mean if mean.var() >= _CANCELLED * powers.max() else samples[:, powers.argmax()]


def resampled(clip: Clip, rate: int) -> Clip:
    if clip.rate == rate:
        return clip
    soxr = import_extra("soxr", "sound", "Resampling sounds")
    samples = soxr.resample(clip.samples - clip.samples.mean(), clip.rate, rate)
    return Clip(samples if len(samples) else np.zeros(1, np.float32), rate)
