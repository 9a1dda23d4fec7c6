"""Images that come as one array."""

import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Sequence
from shutil import copyfileobj, disk_usage
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tracenorm.data.sets import CHUNK_VALUES, ImageSet, Indices, Shape
from tracenorm.errors import InputError

MAX_HELD_BYTES = 2**25  # A larger array is read from disk as it is needed.
MAX_DEVICE_BYTES = 2**30  # A training set up to this size is held on the device.


class ArraySet(ImageSet):
    def __init__(
        self, name: str, images: Callable[[], np.ndarray], labels: np.ndarray | None, layout: str | None = None
    ) -> None:
        """`images()` gives (N, H, W), (N, C, H, W) or (N, H, W, C): whole numbers to 255, or floats in [0, 1]."""
        self._name, self._images = name, images
        pixels = images()
        if pixels.ndim not in (3, 4) or not pixels.size or pixels.dtype.kind not in "biuf":
            raise InputError(f"{name} is {pixels.dtype} {pixels.shape}; give images as (N, C, H, W) or (N, H, W, C).")
        self._axes = _axes(name, pixels.shape, layout)
        self._count, self._bytes = len(pixels), pixels.dtype.kind in "iu"
        self._checksum = 0
        step = max(1, CHUNK_VALUES // 4 // pixels[0].size)
        for start in range(0, len(pixels), step):
            block = np.ascontiguousarray(images()[start : start + step])
            self._check(block)
            self._checksum = zlib.crc32(block.data, self._checksum)
        self._shape = tuple(self._stored([0]).shape[1:])
        self.written = None if labels is None else _one_label_each(name, labels, len(pixels))
        self._held: Tensor | None = None

    def _check(self, block: np.ndarray) -> None:
        low, high = block.min(), block.max()
        if np.isnan(low):
            raise InputError(f"{self._name} has NaN pixels; remove or repair those images.")
        # Undoing a normalisation leaves errors of about 1e-7, which are forgiven.
        if low < -1e-6 or high > (255 if self._bytes else 1 + 1e-6):
            raise InputError(
                f"{self._name} has pixels from {low:g} to {high:g}; "
                "save uint8, or floats in [0, 1], and leave normalisation to the model."
            )

    def __len__(self) -> int:
        return self._count

    def identity(self) -> Any:
        return self._shape, self._axes, self._checksum

    def shapes(self, indices: Sequence[int]) -> list[Shape]:
        channels = self.view.channels or self._shape[0]
        height, width = self.view.size or self._shape[1:]
        return [(channels, height, width)] * len(indices)

    def _stored(self, indices: Indices) -> Tensor:
        pixels = self._images()[np.asarray(indices, dtype=np.int64)]
        pixels = pixels.astype(np.uint8, copy=False) if self._bytes else pixels.astype(np.float32).clip(0, 1)
        images = torch.from_numpy(pixels)
        # Naming the format also mends the strides of one-channel images, which fit either.
        images = images[:, None] if images.ndim == 3 else images.permute(self._axes)
        return images.clone(memory_format=torch.contiguous_format)

    def _shown(self, stored: Tensor) -> Tensor:
        images, view = stored / 255 if self._bytes else stored, self.view
        if view.size not in (None, self._shape[1:]):
            assert view.size is not None
            rows, columns, top, left = view.cover(*self._shape[1:])
            mode = "bilinear" if view.interpolation == "bilinear" else "bicubic"
            images = F.interpolate(images, (rows, columns), mode=mode, antialias=True).clamp(0, 1)
            margins = (-left, left + view.size[1] - columns, -top, top + view.size[0] - rows)
            images = F.pad(images, margins)  # A negative margin crops.
            if view.mode == "border":
                outside = F.pad(images.new_zeros(rows, columns), margins, value=1)
                images = images + outside * images.new_tensor(view.fill).view(-1, 1, 1) / 255
        return images.expand(-1, view.channels or -1, -1, -1).contiguous()

    def read(self, indices: Indices) -> Tensor:
        return self._shown(self._stored(indices))

    def for_training(
        self, device: torch.device, indices: np.ndarray, min_area: float, rng: np.random.Generator
    ) -> Tensor:
        if self._count * np.prod(self._shape) * (1 if self._bytes else 4) > MAX_DEVICE_BYTES:
            return self._shown(self._stored(indices).to(device))
        self._held = (self._stored(range(len(self))) if self._held is None else self._held).to(device)
        return self._shown(self._held[torch.as_tensor(indices).to(device, non_blocking=True)])


def npz_array(archive: zipfile.ZipFile, key: str) -> Callable[[], np.ndarray]:
    """A way to get at one array of an .npz file. A large one is unpacked to a temporary file and mapped afresh on
    each call, so that the pages that were read do not add up in memory."""
    with archive.open(f"{key}.npy") as member:
        size = archive.getinfo(f"{key}.npy").file_size
        if size <= MAX_HELD_BYTES:
            array = np.lib.format.read_array(member, allow_pickle=False)
            return lambda: array
        np.lib.format.read_magic(member)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.hasobject:
            raise ValueError("Object arrays need pickle")
        if size > disk_usage(tempfile.gettempdir()).free:
            raise InputError(f"{key} needs {size >> 20} MB in {tempfile.gettempdir()}; set TMPDIR to a larger disk.")
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the function below)
        copyfileobj(member, unpacked)
        unpacked.flush()

    def mapped() -> np.ndarray:
        return np.memmap(unpacked, dtype, "r", shape=shape, order="F" if fortran else "C")

    weakref.finalize(mapped, unpacked.close)
    return mapped


def _axes(name: str, shape: tuple[int, ...], layout: str | None) -> tuple[int, ...]:
    """The permutation that puts the channels first."""
    layouts = {"nchw": (0, 1, 2, 3), "nhwc": (0, 3, 1, 2)}
    if layout is None:
        first, last = shape[1] <= 4, shape[-1] <= 4
        if len(shape) == 3:
            first, last = True, False
        elif first == last:  # then only square images tell
            first, last = shape[2] == shape[3], shape[1] == shape[2]
        layout = "" if first == last else "nchw" if first else "nhwc"
    if str(layout).lower() not in layouts:
        raise InputError(f"{name} of shape {shape} can have its channels first or last; set data.layout=nchw or nhwc.")
    return layouts[layout.lower()]


def _one_label_each(name: str, labels: np.ndarray, count: int) -> np.ndarray:
    """Labels as whole numbers or names, from a vector, a column or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"{name} has {count} images and labels of shape {labels.shape}; give one label an image.")
    labels = labels.reshape(count)
    if labels.dtype.kind in "US":
        return labels.astype(str)
    if not (np.isfinite(labels) & (labels >= 0) & (labels == labels.round())).all():
        raise InputError(f"{name} has labels that are negative or not whole; number the classes from 0.")
    return labels.astype(np.int64)
