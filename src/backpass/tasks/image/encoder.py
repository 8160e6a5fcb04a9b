"""From image files to the array that their network takes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from backpass.data.folders import Collection
from backpass.data.images import (
    Size,
    collect_images,
    has_floats,
    has_wide_integers,
    image_sizes,
    read_images,
)
from backpass.errors import DataError, SettingError
from backpass.graph.tensor import NDArray
from backpass.graph.trace import FLOAT32
from backpass.nn.inputs import InputSpec
from backpass.tasks.media.encoder import MediaEncoder, are_counts

if TYPE_CHECKING:
    from backpass.tasks.media.settings import MediaSettings

LONGEST_SIDE = 1024
_USUAL_AREA = 32 * 32
_IMAGES_MEASURED = 128
_FAR_ABOVE_ONE, _FAR_BELOW_ONE = 8, 0.01


@dataclass(frozen=True, kw_only=True)
class ImageEncoder(MediaEncoder):
    kind: ClassVar[str] = "image"
    steps: ClassVar[str] = (
        "Turn the image upright by its EXIF tag. Lay it on white if it has transparency. Stretch "
        "it to height and width with a bilinear filter that averages as it shrinks. Divide 8-bit "
        "values by 255 and 16-bit ones by 65535. For one channel, take 0.299 red + 0.587 green + "
        "0.114 blue. The network takes float32 (n, height, width, channels)."
    )
    height: int
    width: int
    channels: int
    is_to_one: bool | None = None
    """Whether the pixels of training ran up to 1, as those of files do. Floats need not."""
    is_faint: bool = False
    """Whether they were all nearly black."""

    @staticmethod
    def collect(source: Any) -> Collection:
        return collect_images(source)

    @classmethod
    def infer(
        cls, data: Collection, settings: MediaSettings, pattern: str | None
    ) -> tuple[Self, Collection]:
        pixels = read_images(data, _choose_size(data, settings.size))
        _, height, width, channels = pixels.shape
        encoder = cls(pattern=pattern, height=height, width=width, channels=channels)
        if (brightest := pixels.max()) <= 1 or brightest > _FAR_ABOVE_ONE:
            encoder = replace(encoder, is_to_one=bool(brightest <= 1))
        encoder = replace(encoder, is_faint=bool(brightest < _FAR_BELOW_ONE))
        return encoder, replace(data, items=pixels)

    def inputs(self, data: Collection) -> tuple[NDArray, ...]:
        pixels = read_images(data, (self.height, self.width), self.channels)
        if self.is_to_one and pixels.max() > _FAR_ABOVE_ONE:
            raise DataError(
                f"The pixels of {data.place(int(pixels.max((1, 2, 3)).argmax()))} reach "
                f"{pixels.max():g}, but the model learned from pixels up to 1. Floats are taken "
                "as they are, so divide them by 255, or give them as uint8."
            )
        is_black = 0 < pixels.max() < _FAR_BELOW_ONE
        if self.is_to_one and not self.is_faint and is_black and has_wide_integers(data, 0):
            raise DataError(
                f"The pixels of {data.source} are nearly black: whole numbers are divided by 255, "
                "or with 16 bits by 65,535. Give uint8 up to 255, or floats up to 1."
            )
        if self.is_to_one is False and not has_floats(data, 0):
            raise DataError(
                f"The model learned from floats far above 1, but {data.place(0)} holds whole "
                "numbers, which are scaled to run up to 1. Give floats like those of training."
            )
        return (pixels,)

    def input_specs(self) -> list[InputSpec]:
        return [((self.height, self.width, self.channels), FLOAT32)]

    def describe(self) -> str:
        colour = "grey" if self.channels == 1 else "colour"
        size = f"{self.height} pixels high and {self.width} wide"
        return f"They are used in {colour}, {size} (--size changes that)."

    def is_valid(self) -> bool:
        sides_fit = are_counts(1, LONGEST_SIDE, self.height, self.width)
        return sides_fit and are_counts(1, 3, self.channels) and self.channels != 2


def _choose_size(data: Collection, wanted: Any) -> Size:
    """By default the usual shape of the images, shrunk to about a thousand pixels."""
    if wanted is not None:
        sides = list(wanted) if hasattr(wanted, "__len__") else [wanted]
        fit = (isinstance(side, Integral) and 1 <= int(side) <= LONGEST_SIDE for side in sides)
        if len(sides) not in (1, 2) or not all(fit):
            raise SettingError(
                f"size is the longer side, or the height and width, from 1 to {LONGEST_SIDE} "
                f"pixels, not {wanted!r}."
            )
        if len(sides) == 2:
            return int(sides[0]), int(sides[1])
    rows = np.unique(np.linspace(0, len(data) - 1, _IMAGES_MEASURED).astype(int))
    usual = np.quantile(image_sizes(data, rows.tolist()), 0.5, 0, method="lower")
    if wanted is not None:
        usual = np.round(usual * sides[0] / usual.max())
    elif usual.prod() > _USUAL_AREA:
        usual = np.round(usual * math.sqrt(_USUAL_AREA / usual.prod()) / 4) * 4
    height, width = usual.clip(1, LONGEST_SIDE).astype(int).tolist()
    return height, width
