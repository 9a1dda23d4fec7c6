"""Image files, decoded when they are asked for."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from tracenorm.data.sets import ImageSet, Indices, Shape, View
from tracenorm.errors import InputError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20
# Named, because some of Pillow's other formats hand the file to an outside program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_GREY_MODES = ("1", "L", "LA", "I", "F")

T = TypeVar("T")
log = logging.getLogger(__name__)


class FileSet(ImageSet):
    is_streamed = True

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        """`files` are relative to `root`."""
        self.root, self.files = root, files
        self.smallest: list[int] = []  # an image of each of the two smallest sizes, after `survey`
        self._sizes: dict[int, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return self.files[index]

    def identity(self) -> Any:
        stats = (os.stat(self.root / file) for file in self.files)  # noqa: PTH116
        return [(file, stat.st_size, stat.st_mtime_ns) for file, stat in zip(self.files, stats, strict=True)]

    def survey(self) -> int:
        """Check every file's header and limits. Returns 1 if all the images are grey, else 3."""
        grey, sizes, deep = True, {}, []
        for index, file in enumerate(self.files):
            with _opened(self.root / file) as image:
                grey &= image.mode.partition(";")[0] in _GREY_MODES
                sizes[image.size] = index
                deep += [file] * image.mode.startswith("I")
        self._check_depth(deep)
        self.smallest = [sizes[size] for size in sorted(sizes, key=math.prod)[:2]]
        return 1 if grey else 3

    def _check_depth(self, deep: Sequence[str]) -> None:
        """A file's mode gives its storage, not its range: 8 or 12 bits kept in 16 would read as nearly black."""
        if not deep or any(_brightest(self.root / file) >= 2**12 for file in deep):
            return
        problem = (
            f"The 16-bit and 32-bit images in {self.root}, such as {deep[0]}, use at most 12 bits, "
            "so they read as nearly black; rescale them to 0..65535, or save them with 8 bits."
        )
        if len(deep) == len(self.files):
            raise InputError(problem)
        log.warning(problem)

    def shapes(self, indices: Sequence[int]) -> list[Shape]:
        channels = self.view.channels or 3
        if self.view.size:
            return [(channels, *self.view.size)] * len(indices)
        unknown = [index for index in indices if index not in self._sizes]
        self._sizes.update(zip(unknown, _in_threads(self._size, unknown), strict=True))
        return [(channels, *self._sizes[index]) for index in indices]

    def _size(self, index: int) -> tuple[int, int]:
        # Decoded, since the header of a PNG file need not hold its orientation.
        width, height = decode(self.root / self.files[index], 1).size
        return height, width

    def read(self, indices: Indices) -> Tensor:
        return self._stack([(int(index), None) for index in indices]) / 255

    def for_training(
        self, device: torch.device, indices: np.ndarray, min_area: float, rng: np.random.Generator
    ) -> Tensor:
        if min_area == 1:
            return self._stack([(index, None) for index in indices]).to(device) / 255
        cuts = rng.uniform((min_area, np.log(3 / 4), 0, 0), (1, np.log(4 / 3), 1, 1), (len(indices), 4))
        return self._stack(list(zip(indices, cuts, strict=True))).to(device) / 255

    def _stack(self, jobs: Sequence[tuple[int, np.ndarray | None]]) -> Tensor:
        def pixels(job: tuple[int, np.ndarray | None]) -> np.ndarray:
            image = decode(self.root / self.files[job[0]], self.view.channels or 3)
            shown = _fitted(image, self.view) if job[1] is None else _cut(image, self.view, *job[1])
            return np.atleast_3d(np.asarray(shown)).transpose(2, 0, 1)

        arrays = list(_in_threads(pixels, jobs))
        for (index, _), array in zip(jobs, arrays, strict=True):
            if array.shape != arrays[0].shape:
                raise InputError(f"{self.name(jobs[0][0])} and {self.name(index)} differ in size; set data.size.")
        return torch.from_numpy(np.stack(arrays)).clone(memory_format=torch.contiguous_format)


def _in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> Iterable[T]:
    """Pillow decodes without the GIL, and threads work inside any launcher's workers, where processes do not."""
    count = torch.get_num_threads()
    if count == 1 or len(items) < 2:
        return map(function, items)
    step = -(-len(items) // (4 * count))
    with ThreadPoolExecutor(count) as pool:
        parts = pool.map(lambda start: list(map(function, items[start : start + step])), range(0, len(items), step))
        return list(chain.from_iterable(parts))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = (
        f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_FILE_BYTES >> 20} MB; shrink it."
    )
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(too_large)
        # Given a path, Pillow maps a plain TIFF file into memory and then mistakes its orientation.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except Exception as error:  # Decoders fail on damaged files with many types of error.
        reason = getattr(error, "strerror", None) or "it is damaged, or its format is not supported"
        raise InputError(f"{path} cannot be read ({reason}); save it again as PNG or JPEG, or remove it.") from error


def _brightest(path: Path) -> int:
    with _opened(path) as image:
        return int(np.asarray(image).max())


def decode(path: Path, channels: int) -> Image.Image:
    """An upright 8-bit image, grey or RGB. Alpha is dropped, as torchvision drops it."""
    with _opened(path) as opened:
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, not scale them.
        levels = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not (levels.min() >= 0 and levels.max() <= 1):
            raise InputError(f"{path} has pixels outside 16 bits, or floats outside [0, 1]; rescale it.")
        image = Image.fromarray((levels * 255).round().astype(np.uint8))
    image.info.pop("transparency", None)
    return image.convert("L" if channels == 1 else "RGB")


def _fitted(image: Image.Image, view: View) -> Image.Image:
    # An image of the right size is left alone, so that a saved adversarial image reads back unchanged.
    if view.size is None or view.size == (image.height, image.width):
        return image
    rows, columns, top, left = view.cover(image.height, image.width)
    resample = Image.Resampling[view.interpolation.upper()]
    if rows * columns > MAX_PIXELS:  # a thin strip, whose whole enlargement would fill the memory
        return ImageOps.fit(image, view.size[::-1], resample)
    fitted = Image.new(image.mode, view.size[::-1], view.fill * (len(image.getbands()) // len(view.fill)))
    fitted.paste(image.resize((columns, rows), resample), (-left, -top))
    return fitted


def _cut(image: Image.Image, view: View, area: float, log_aspect: float, across: float, down: float) -> Image.Image:
    """A rectangle with this share of the area and this aspect ratio, placed at (across, down) in [0, 1]^2."""
    side, stretch = np.sqrt(area * image.width * image.height), np.exp(log_aspect / 2)
    width, height = min(side * stretch, image.width), min(side / stretch, image.height)
    left, top = across * (image.width - width), down * (image.height - height)
    box = left, top, min(left + width, image.width), min(top + height, image.height)
    return image.resize(view.size[::-1] if view.size else image.size, Image.Resampling.BILINEAR, box)
