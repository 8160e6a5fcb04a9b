"""Decode images to upright, opaque pixels from 0 to 1."""

import functools
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backpass.data.folders import IDX_IMAGES, Collection, collect
from backpass.data.read import file_content
from backpass.errors import DataError
from backpass.extras import import_extra

Pixels = NDArray[np.float32]
Size = tuple[int, int]
"""Height and width."""

LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_ORIENTATION = 0x112
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
_GREY_MODES = ("1", "L", "LA", "La")
_IDX_TYPES = {0x08: "u1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def collect_images(source: Any) -> Collection:
    """A folder, a file, an IDX file, an array of images, or a list of files or images."""
    if isinstance(source, str | os.PathLike) and IDX_IMAGES.fullmatch(Path(source).name):
        return _read_idx_pair(Path(source).expanduser())
    if hasattr(source, "getexif"):
        return collect([source], "image")
    if isinstance(source, np.ndarray) and source.dtype.kind in "biuf" and source.ndim not in (3, 4):
        raise DataError(
            "An array of images is (n, height, width) or (n, height, width, channels), not "
            f"{source.shape}. For one image, give [image]."
        )
    return collect(source, "image")


def read_images(images: Collection, size: Size, channels: int | None = None) -> Pixels:
    """(n, height, width, channels). Unless told, there are three only if some image has colour."""
    if isinstance(images.items, np.ndarray) and images.items.shape[1:3] == size:
        pixels = _from_array(images.items.reshape(len(images), *size, -1), images.source)
    else:
        pixels = np.empty((len(images), *size, 1), np.float32)
        with _quietly():
            for row, image in enumerate(images.read_each(functools.partial(_read, size=size))):
                if image.shape[-1] > pixels.shape[-1]:
                    pixels = pixels.repeat(3, -1)
                pixels[row] = image
    if pixels.shape[-1] == 3 and channels != 3:
        is_grey = (pixels[..., 1:] == pixels[..., :1]).all(-1, keepdims=True)
        if channels == 1 or is_grey.all():
            grey = (pixels * LUMINANCE).sum(-1, keepdims=True)
            return np.where(is_grey, pixels[..., :1], grey)
    return pixels.repeat(3, -1) if (channels or 1) > pixels.shape[-1] else pixels


def image_sizes(images: Collection, rows: list[int]) -> list[Size]:
    """Of the upright images."""
    with _quietly():
        return list(images.read_each(_size, rows))


def _size(images: Collection, row: int) -> Size:
    if _is_array(item := images.items[row]):
        height, width, _ = _one_array(item, images.place(row)).shape
        return height, width
    with _opened(images, row) as image:
        # Pillow gives the size of a TIFF, alone, as it is when upright.
        is_on_its_side = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in range(5, 9)
        return (image.width, image.height) if is_on_its_side else (image.height, image.width)


def has_floats(images: Collection, row: int) -> bool:
    if _is_array(item := images.items[row]):
        return np.asarray(item).dtype.kind == "f"
    with _quietly(), _opened(images, row) as image:
        return bool(image.mode == "F")


def has_wide_integers(images: Collection, row: int) -> bool:
    """Whether it is an array whose type leaves its scale in doubt."""
    dtype = np.asarray(item).dtype if _is_array(item := images.items[row]) else np.dtype(np.uint8)
    return dtype.kind in "iu" and dtype.itemsize > 1


@contextmanager
def _quietly() -> Iterator[None]:
    """Pillow warns of odd metadata, and of large images, of which it refuses the largest."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def _is_array(item: Any) -> bool:
    return not (isinstance(item, Path) or hasattr(item, "getexif"))


def _read(images: Collection, row: int, size: Size) -> Pixels:
    if _is_array(item := images.items[row]):
        return _resized(_from_array(_one_array(item, images.place(row)), images.place(row)), size)
    with _opened(images, row) as image:
        return _decode(image, size)


@contextmanager
def _opened(images: Collection, row: int) -> Iterator[Any]:
    item, pillow = images.items[row], import_extra("PIL.Image", "images", "Reading images")
    try:
        if not isinstance(item, Path):
            yield item.copy()
            return
        # Given a path, Pillow maps a plain TIFF into memory, and garbles one that is on its side.
        with item.open("rb") as file, pillow.open(file, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        unknown = isinstance(error, pillow.UnidentifiedImageError)
        reason = "it is empty, damaged or no image" if unknown else getattr(error, "strerror", None)
        raise DataError(
            f"Cannot read the image {images.place(row)}: {str(reason or error).rstrip('.')}. "
            "Repair or remove it."
        ) from None


def _decode(image: Any, size: Size) -> Pixels:
    from PIL import Image, ImageOps

    image.draft(None, (4 * max(size),) * 2)  # A JPEG can be decoded small, and much faster.
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255.
        values = np.asarray(image, np.float32)[..., None]
        if not np.isfinite(values).all():
            raise ValueError("some of its pixels are NaN or infinite")
        return _resized(values if image.mode == "F" else values / np.float32(65535), size)
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image = image if image.mode == mode else image.convert(mode)
    if image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image, np.float32) / np.float32(255))


def _resized(pixels: Pixels, size: Size) -> Pixels:
    if pixels.shape[:2] == size:
        return pixels
    pillow = import_extra("PIL.Image", "images", "Resizing images")
    planes = (pillow.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(pixels, -1, 0))
    return np.stack([plane.resize(size[::-1], pillow.Resampling.BILINEAR) for plane in planes], -1)


def _one_array(item: Any, place: str) -> NDArray[Any]:
    array = np.asarray(item)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise DataError(
            f"Cannot read {place}: an image is a path, a Pillow image, or numbers of shape "
            f"(height, width) or (height, width, channels). This has shape {array.shape}."
        )
    return np.atleast_3d(array)


def _from_array(array: NDArray[Any], place: str) -> Pixels:
    """Floats are taken as they are. Whole numbers run to 255, or with 16 bits to 65,535."""
    if not 1 <= array.shape[-1] <= 4:
        raise DataError(
            f"Cannot read {place}: its last axis has {array.shape[-1]} channels, not 1 to 4. "
            "If the channels come first, move them last with np.moveaxis."
        )
    pixels = np.asarray(array, np.float32)
    if array.dtype.kind in "iu":
        pixels = pixels / np.float32(65535 if array.itemsize == 2 else 255)
    elif not np.isfinite(pixels).all():
        raise DataError(f"Cannot read {place}: some of its pixels are NaN or infinite.")
    if array.shape[-1] % 2:
        return pixels
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    return colour * alpha + (1 - alpha)


def _read_idx_pair(path: Path) -> Collection:
    """MNIST's format. The labels are in the file of the same name, with `labels` for `images`."""
    images, labels = _read_idx(path, 3), None
    partner = path.with_name(IDX_IMAGES.sub(r"\1labels\2idx1\3", path.name))
    if partner.exists():
        labels = _read_idx(partner, 1).astype(int).tolist()
        if len(labels) != len(images):
            raise DataError(f"{path} has {len(images):,} images, but {partner} {len(labels):,}.")
    return Collection(str(path), [str(at + 1) for at in range(len(images))], images, labels)


def _read_idx(path: Path, axes: int) -> NDArray[Any]:
    content, start = file_content(str(path)), 4 + 4 * axes
    if len(content) > start and content[:2] == b"\0\0" and content[2] in _IDX_TYPES:
        shape, dtype = np.frombuffer(content, ">u4", axes, 4).tolist(), _IDX_TYPES[content[2]]
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if (content[3], len(content)) == (axes, start + size):
            return np.frombuffer(content, dtype, offset=start).reshape(shape)
    raise DataError(f"{path} is not an IDX file of {axes} axes, or is damaged or cut short.")
