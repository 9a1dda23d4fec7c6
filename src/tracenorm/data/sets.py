"""What every split of a data set offers, wherever its images lie."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracenorm.errors import InputError

Shape = tuple[int, int, int]
Indices = Sequence[int] | np.ndarray | Tensor

# A chunk holds at most this many pixel values (64 MB as floats), so that memory does not follow the image size.
CHUNK_VALUES = 2**24


@dataclass(frozen=True)
class View:
    """How images are shown to a model. With a `size`, the central share `crop` of each is resized to it."""

    channels: int | None = None
    size: tuple[int, int] | None = None
    crop: float = 1.0
    interpolation: str = "bilinear"
    # "center" scales the shorter side, "squash" each side, and "border" the longer one, padding with `fill`.
    # The model's fingerprint covers these two, so they stay out of the repr, which the data's is made from.
    mode: str = field(default="center", repr=False)
    fill: tuple[int, ...] = field(default=(0,), repr=False)

    def cover(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The (height, width) to resize to and the (top, left) to crop at, rounded as torchvision and timm round them.

        A negative top or left stands for padding.
        """
        assert self.size is not None
        rows, columns = (int(side / self.crop + 1e-6) for side in self.size)
        if self.mode == "border":
            shrink = max(height / rows, width / columns)
            rows, columns = (max(1, round(side / shrink)) for side in (height, width))
        elif self.mode == "center" and rows * width >= columns * height:
            columns = rows * width // height
        elif self.mode == "center":
            rows = columns * height // width
        return rows, columns, _centred(rows, self.size[0]), _centred(columns, self.size[1])


def _centred(length: int, window: int) -> int:
    return round((length - window) / 2) if length >= window else -((window - length) // 2)


class ImageSet(ABC):
    """Images by index. `written` holds the labels as the user wrote them, and `labels` the model's outputs for them."""

    written: np.ndarray | None = None
    written_targets: np.ndarray | None = None
    labels: Tensor | None = None
    targets: Tensor | None = None
    view: View = View()
    is_streamed = False  # whether a training batch has to be decoded

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def shapes(self, indices: Sequence[int]) -> list[Shape]:
        """The (C, H, W) that `read` gives for each of these images."""

    @abstractmethod
    def read(self, indices: Indices) -> Tensor:
        """Images of one shape, as floats (N, C, H, W) in [0, 1]."""

    @abstractmethod
    def identity(self) -> Any:
        """Primitives that change when the images do."""

    def required_labels(self) -> Tensor:
        if self.labels is None:
            raise InputError("The images have no labels; put them in a folder per class, or add a labels.csv.")
        return self.labels

    def name(self, index: int) -> str:
        return str(index)

    def for_training(
        self, device: torch.device, indices: np.ndarray, min_area: float, rng: np.random.Generator
    ) -> Tensor:
        """A training batch. Only images that are decoded from files are cut to a random share of their area."""
        return self.read(indices).to(device)

    def chunks(self, indices: Iterable[int] | None = None, size: int = 1000) -> list[list[int]]:
        """Split the indices into lists of at most `size` images of one shape."""
        chosen = [int(index) for index in (range(len(self)) if indices is None else indices)]
        groups = defaultdict(list)
        for index, shape in zip(chosen, self.shapes(chosen), strict=True):
            groups[shape].append(index)
        chunks = []
        for (channels, height, width), group in groups.items():
            step = max(1, min(size, CHUNK_VALUES // (channels * height * width)))
            chunks += [group[start : start + step] for start in range(0, len(group), step)]
        return chunks
