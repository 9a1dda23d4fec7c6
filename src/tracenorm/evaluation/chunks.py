"""Images in the groups that are attacked together. Every door cuts them alike, and so gives the same figures."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from tracenorm.runtime import PROBE_IMAGES
from tracenorm.runtime.devices import images_per_block

CHUNK_VALUES = 2**24
"""The most pixel values in a chunk on a CPU (64 MB as floats), so that memory does not follow the image size."""
OPENING = 64
"""Among this many first images, those of the first shape are used to examine the model."""


class Chunk(NamedTuple):
    """Images of one shape."""

    images: Tensor
    labels: Tensor
    indices: Tensor  # positions in the data set; the attack's draws derive from them
    targets: Tensor | None = None

    def take(self, rows: Tensor | slice) -> "Chunk":
        return Chunk._make(None if part is None else part[rows] for part in self)

    def to(self, device: torch.device | str) -> "Chunk":
        return Chunk._make(None if part is None else part.to(device) for part in self)

    @property
    def size(self) -> int:
        return len(self.images)


def joined(parts: Sequence[Chunk]) -> Chunk:
    return Chunk._make(None if column[0] is None else torch.cat(column) for column in zip(*parts, strict=True))


def images_per_chunk(shape: Sequence[int], device: torch.device) -> int:
    """How many images of this shape to attack together: enough to keep the model's batches full as images drop out."""
    if device.type != "cpu":
        return images_per_block(shape, device)
    values = torch.Size(shape).numel()
    return max(1, min(1000, max(32, 3_072_000 // values), CHUNK_VALUES // values))


def probe(opening: Iterable[Chunk]) -> Tensor:
    """The images that the model is examined on, from batches that hold the evaluation's opening in any order."""
    indexed = (pair for part in opening for pair in zip(part.indices.tolist(), part.images, strict=True))
    images = [image for _, image in sorted(indexed, key=lambda pair: pair[0])[:OPENING]]
    return torch.stack([image for image in images if image.shape == images[0].shape][:PROBE_IMAGES])


class Chunker:
    """Regroups batches of any sizes and shapes into chunks of `size` images, by default `images_per_chunk`."""

    def __init__(self, device: torch.device, size: int | None = None) -> None:
        self._size = cache(lambda shape: size or images_per_chunk(shape, device))
        self._waiting: dict[torch.Size, list[Chunk]] = {}

    def add(self, batch: Chunk) -> Iterator[Chunk]:
        """The chunks that this batch completes."""
        shape = batch.images.shape[1:]
        size = self._size(shape)
        while batch.size:
            parts = self._waiting.setdefault(shape, [])
            room = size - sum(part.size for part in parts)
            parts.append(batch.take(slice(room)))
            if batch.size >= room:
                yield joined(self._waiting.pop(shape))
            batch = batch.take(slice(room, None))
        # Photos may each have a shape of their own, and no chunk would ever fill.
        while len(self._waiting) > 1 and self._values() > 4 * CHUNK_VALUES:
            yield joined(self._waiting.pop(next(iter(self._waiting))))

    def rest(self) -> Iterator[Chunk]:
        while self._waiting:
            yield joined(self._waiting.pop(next(iter(self._waiting))))

    def regroup(self, batches: Iterable[Chunk]) -> Iterator[Chunk]:
        for batch in batches:
            yield from self.add(batch)
        yield from self.rest()

    def _values(self) -> int:
        return sum(part.images.numel() for parts in self._waiting.values() for part in parts)


def by_shape(parts: Iterable[Chunk]) -> list[Chunk]:
    """Join neighbours of one shape."""
    return [joined(list(alike)) for _, alike in groupby(parts, key=lambda part: part.images.shape[1:])]


def read_ahead(chunks: Iterator[Chunk], device: torch.device) -> Iterator[Chunk]:
    """Read the next chunk while the caller attacks this one, unless the attack itself needs the CPU."""
    if device.type == "cpu":
        yield from chunks
        return
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk
