"""The pixels that an attack may change."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.geometry.digest import digest
from tracenorm.geometry.pixel_tables import read_array, rows_for


@dataclass(frozen=True, eq=False)
class Mask:
    """Either `pixels`, as booleans of shape (H, W) or (N, 1 or C, H, W), or a (top, left, height, width) rectangle."""

    name: str
    pixels: Tensor | None = None
    rectangle: tuple[int, ...] = ()

    @staticmethod
    def read(source: Any) -> "Mask":
        """From an array, a .npy or PNG file, or a rectangle."""
        if isinstance(source, list | tuple) and all(isinstance(number, Integral) for number in source):
            if len(source) != 4 or min(source[:2]) < 0 or min(source[2:]) < 1:
                raise InputError(f"mask={source} is no rectangle; give [top,left,height,width].")
            return Mask("mask({2}x{3} at {0},{1})".format(*source), rectangle=tuple(map(int, source)))
        file = Path(source) if isinstance(source, str | Path) else None
        is_png = file is not None and file.suffix.lower() == ".png"
        pixels = _bright_pixels(source) if is_png else read_array("the mask", source) != 0
        if not pixels.any():
            raise InputError("The mask lets no pixel change; mark those that may with white, or with a nonzero value.")
        return Mask("mask" + (f"({file.name})" if file else "") + digest(pixels), pixels)

    @property
    def count(self) -> int:
        """How many images it has an entry for; one entry serves all."""
        return len(self.pixels) if self.pixels is not None and self.pixels.ndim == 4 else 1

    def around(self, images: Tensor, indices: Tensor) -> Tensor:
        """The (N, 1 or C, H, W) mask of these images, which `indices` place in the data set."""
        count, channels, height, width = images.shape
        pixels = self._drawn(height, width) if self.pixels is None else self.pixels
        fitted = rows_for("The mask", pixels[(None,) * (4 - pixels.ndim)], indices)
        if pixels.ndim > 4 or fitted.shape[2:] != (height, width) or fitted.shape[1] not in (1, channels):
            size = f"{height}, {width}"
            raise InputError(f"The mask has shape {tuple(pixels.shape)}; give ({size}) or (N, 1 or C, {size}).")
        return fitted.expand(count, -1, -1, -1)

    def _drawn(self, height: int, width: int) -> Tensor:
        top, left, tall, wide = self.rectangle
        if top + tall > height or left + wide > width:
            raise InputError(f"The {self.name} lies outside the {height} x {width} image; give one within it.")
        pixels = torch.zeros(height, width, dtype=torch.bool)
        pixels[top : top + tall, left : left + wide] = True
        return pixels


def _bright_pixels(path: str | Path) -> Tensor:
    """Opaque pixels of at least half the brightest level, so that soft edges and masks of 0 and 1 both read well."""
    from PIL import Image

    try:
        with Image.open(path, formats=["PNG"]) as image:
            levels, alpha = np.asarray(image.convert("LA"), float).transpose(2, 0, 1)
            if image.mode.startswith("I"):  # Pillow clips 16 bits to 8, and does not scale them.
                levels = np.asarray(image, float)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the mask ({error}); give a PNG file, white where pixels may change.") from error
    shown = levels * alpha
    return torch.from_numpy(2 * shown > shown.max())
