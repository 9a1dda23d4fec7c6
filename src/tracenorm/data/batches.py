"""Batches that depend on the seed, the epoch and the rank alone."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tracenorm.data.sets import ImageSet
from tracenorm.data.splits import ImageData
from tracenorm.errors import InputError

Batch = tuple[Tensor, Tensor]
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Batches:
    """An iterable with a length. Not being a DataLoader, it is left alone by Lightning's padding sampler."""

    count: int
    generate: Callable[[], Iterator[Batch]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.generate()


@dataclass(frozen=True)
class Place:
    """A process's rank, the number of ranks, and its device."""

    rank: int = 0
    ranks: int = 1
    device: torch.device = _CPU


def training_batches(data: ImageData, place: Place, epoch: Callable[[], int]) -> Batches:
    """Batches of `batch_size` for each rank. All ranks take the same number of steps, and no image comes twice."""
    rank, ranks, device = place.rank, place.ranks, place.device
    images, share = data.splits["train"], len(data.train_indices) // ranks
    # Batch normalisation cannot train on one image.
    starts = range(0, share - (share % data.batch_size == 1 < share), data.batch_size)

    def generate() -> Iterator[Batch]:
        # Asked at the first batch: on resuming, Lightning makes the iterator before it has restored the epoch.
        seed = [data.seed, epoch()]
        order = np.random.default_rng(seed).permutation(data.train_indices)[rank::ranks][:share]
        rng = np.random.default_rng([*seed, rank + 1])

        def batch(start: int) -> Batch:
            chosen = order[start : start + data.batch_size]
            pixels = images.for_training(device, chosen, data.min_area, rng)
            return shift_and_flip(pixels, data.shift, data.flip, rng), images.required_labels()[chosen].to(device)

        yield from (map if device.type == "cpu" or not images.is_streamed else _one_ahead)(batch, starts)

    return Batches(len(starts), generate)


def each_once(images: ImageSet, indices: Sequence[int], batch_size: int, place: Place) -> Batches:
    """Every image on just one rank, in the same number of batches on each, so that no rank waits for another."""
    rank, ranks, device = place.rank, place.ranks, place.device
    labels, chunks = images.required_labels(), images.chunks(indices, max(batch_size, 256) * ranks)
    if len(chunks) > 1 and len(chunks[-1]) < ranks and len(set(images.shapes([*chunks[-2], *chunks[-1]]))) == 1:
        chunks[-2:] = [chunks[-2] + chunks[-1]]
    if min(map(len, chunks)) < ranks:
        raise InputError(f"There are too few images of one size to share among {ranks} devices; use fewer devices.")
    mine = [chunk[rank::ranks] for chunk in chunks]
    return Batches(len(mine), lambda: ((images.read(part).to(device), labels[part].to(device)) for part in mine))


def _one_ahead(batch: Callable[[int], Batch], starts: Sequence[int]) -> Iterator[Batch]:
    """Decode the next batch while the device works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(batch, starts[0])
        for start in starts[1:]:
            ready, coming = coming, pool.submit(batch, start)
            yield ready.result()
        yield coming.result()


def shift_and_flip(images: Tensor, shift: int, flip: bool, rng: np.random.Generator) -> Tensor:
    """Move each image by up to `shift` pixels over black, and mirror half of them, in one gather."""
    if not shift and not flip:
        return images
    count, channels, height, width = images.shape
    top, left = rng.integers(0, 2 * shift + 1, (2, count, 1))
    rows, columns = top + np.arange(height), left + np.arange(width)
    if flip:
        columns = np.where(rng.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    down, across = (torch.from_numpy(axis).to(images.device, non_blocking=True) for axis in (rows, columns))
    places = (down[:, :, None] * (width + 2 * shift) + across[:, None, :]).view(count, 1, -1)
    return F.pad(images, [shift] * 4).flatten(2).gather(2, places.expand(-1, channels, -1)).view(images.shape)
