"""From sound files to the array that their network takes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backpass.data.folders import Collection
from backpass.data.sounds import LOWEST_RATE, Clip, collect_sounds, read_clip, resampled
from backpass.graph.tensor import NDArray
from backpass.graph.trace import FLOAT32
from backpass.nn.inputs import InputSpec
from backpass.nn.module import Module
from backpass.tasks.media.encoder import MediaEncoder, are_counts
from backpass.tasks.sound.spectrum import LogMel

if TYPE_CHECKING:
    from backpass.tasks.media.settings import MediaSettings

HIGHEST_RATE = 16_000
FEWEST_FRAMES, MOST_FRAMES = 32, 256
_WINDOW_SECONDS = 0.032
_BLOCKS_A_WINDOW = 4
_CLIPS_MEASURED = 256


@dataclass(frozen=True, kw_only=True)
class SoundEncoder(MediaEncoder):
    """A clip of any length becomes a fixed number of frames, so it needs no padding."""

    kind: ClassVar[str] = "sound"
    steps: ClassVar[str] = (
        "Average the channels and resample to rate. Drop zeros from both ends, and subtract the "
        "mean. Cut the rest into blocks of a quarter window, and drop from both ends those whose "
        "power is more than trim_decibels below the loudest. Add half a window of zeros at each "
        "end, and take frames pieces of window samples, evenly spaced from the first sample to the "
        "last. The network takes float32 (n, frames, window) at any loudness, and makes the "
        "spectra and mel bands itself."
    )
    rate: int
    window: int
    frames: int = FEWEST_FRAMES
    trim_decibels: int = 35

    @staticmethod
    def collect(source: Any) -> Collection:
        return collect_sounds(source)

    @classmethod
    def infer(
        cls, data: Collection, settings: MediaSettings, pattern: str | None
    ) -> tuple[Self, Collection]:
        settings.refuse_image_options()
        some = range(0, len(data), -(-len(data) // _CLIPS_MEASURED))
        rates = [clip.rate for clip in data.read_each(read_clip, some)]
        # Were some clips to lack the top bands, the network would learn where each came from.
        rate = min(int(np.quantile(rates, 0.1, method="lower")), HIGHEST_RATE)
        encoder = cls(pattern=pattern, rate=rate, window=8 * round(rate * _WINDOW_SECONDS / 8))
        clips = list(data.read_each(encoder.read_at_rate))
        usual = np.median([len(encoder.trimmed(clips[row])) for row in some])
        frames = int(np.clip(8 * round(usual / encoder.window / 4), FEWEST_FRAMES, MOST_FRAMES))
        return replace(encoder, frames=frames), replace(data, items=clips)

    def read_at_rate(self, data: Collection, row: int) -> Clip:
        return resampled(read_clip(data, row), self.rate)

    def trimmed(self, clip: Clip) -> NDArray:
        samples, block = clip.samples, self.window // _BLOCKS_A_WINDOW
        sounding = samples != 0
        samples = samples[sounding.argmax() : len(samples) - sounding[::-1].argmax()]
        centred: NDArray = samples - samples.mean()
        powers = np.add.reduceat(centred * centred, np.arange(0, len(samples), block))
        loud = np.flatnonzero(powers >= powers.max() * 10 ** (-self.trim_decibels / 10))
        return centred[loud[0] * block : (loud[-1] + 1) * block]

    def inputs(self, data: Collection) -> tuple[NDArray, ...]:
        frames = np.empty((len(data), self.frames, self.window), np.float32)
        margin, spacing = np.zeros(self.window // 2, np.float32), np.linspace(0, 1, self.frames)
        for row, clip in enumerate(data.read_each(self.read_at_rate)):
            samples = self.trimmed(clip)
            pieces = sliding_window_view(np.concatenate([margin, samples, margin]), self.window)
            frames[row] = pieces[(spacing * (len(pieces) - 1)).astype(int)]
        return (frames,)

    def input_specs(self) -> list[InputSpec]:
        return [((self.frames, self.window), FLOAT32)]

    def front(self) -> Module:
        return LogMel(self.rate, self.window)

    def describe(self) -> str:
        return f"Each is used at {self.rate:,} Hz, trimmed of silence, as {self.frames} spectra."

    def is_valid(self) -> bool:
        return (
            are_counts(LOWEST_RATE, HIGHEST_RATE, self.rate)
            and are_counts(8, 4096, self.window)
            and are_counts(1, MOST_FRAMES, self.frames, self.trim_decibels)
        )
