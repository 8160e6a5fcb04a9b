"""The choices that a user can make about training on images or sounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.errors import SettingError
from backpass.settings import check_count
from backpass.tasks.table.settings import check_shared_settings

LONGEST_EMBEDDING = 4096
_FOR_IMAGES = ("size", "flip", "pca")


@dataclass(frozen=True)
class MediaSettings:
    """None leaves the choice to the recipe.

    Attributes:
        recipe: `convolutional`; or `statistics` for images, or `dense` for sounds.
        layers: The widths of the dense layers, or the channels of the convolutions.
        size: The height and width to which images are scaled, or one number for the longer side.
        flip: Whether an image and its mirror image are of the same class.
        pca: How many principal components the statistics recipe keeps, or their share of variance.
        embedding: Learn a vector of this length for each sample, in place of its class.
    """

    recipe: str = "convolutional"
    layers: Sequence[int] | None = None
    size: int | Sequence[int] | None = None
    flip: bool | None = None
    pca: float | None = None
    embedding: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    class_weight: str | None = None
    seed: int = 0
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_shared_settings(self)
        if (
            self.embedding is not None
            and check_count("embedding", self.embedding, at_least=2) > LONGEST_EMBEDDING
        ):
            raise SettingError(f"An embedding has at most {LONGEST_EMBEDDING:,} numbers.")
        if self.pca is not None and self.recipe != "statistics":
            raise SettingError("pca belongs to the statistics recipe for images.")
        if self.layers is not None and not len(self.layers) and self.recipe == "convolutional":
            raise SettingError("A convolutional network needs layers, such as 16,32,64.")

    def refuse_image_options(self) -> None:
        for name in _FOR_IMAGES:
            if getattr(self, name) is not None:
                raise SettingError(f"{name} is an option for images, and these are sounds.")
