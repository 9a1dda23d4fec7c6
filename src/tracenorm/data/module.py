"""The data module: batches that depend on the seed, the epoch and the rank alone."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.nn import functional as F

from tracenorm.data.sets import ImageSet
from tracenorm.data.sources import fraction, hold_out
from tracenorm.errors import InputError
from tracenorm.models.info import DataInfo

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Batches:
    """An iterable with a length. Not being a DataLoader, it is left alone by Lightning's padding sampler."""

    count: int
    generate: Callable[[], Iterator[Batch]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.generate()


class ImageData(LightningDataModule):
    def __init__(
        self, config: Mapping[str, Any], info: DataInfo, splits: Mapping[str, ImageSet], seed: int = 0
    ) -> None:
        super().__init__()
        self.config, self.info, self.splits, self.seed = dict(config), info, splits, seed
        self.batch_size = config.get("batch_size", 128)
        if not isinstance(self.batch_size, int) or self.batch_size < 1:
            raise InputError(f"data.batch_size={self.batch_size} is no batch size; give a whole number such as 128.")
        augment: dict[str, Any] = {"shift": 0, "flip": False, "min_area": 1.0} | dict(config.get("augment") or {})
        self.shift, self.flip, self.min_area = augment["shift"], augment["flip"], augment["min_area"]
        if "train" in splits:
            if self.shift not in range(min(info.shape[1:])) or not 0 < self.min_area <= 1:
                raise InputError(
                    f"data.augment={augment} is out of range; keep shift below the side, min_area in (0, 1]."
                )
            labels = _labels(splits["train"]).numpy()
            held = np.zeros(len(labels), bool)
            if "val" not in splits:
                held = hold_out(labels, fraction(config, "val_fraction", 0.1))
            self.train_indices, self.val_indices = np.flatnonzero(~held), np.flatnonzero(held)
            if len(self.train_indices) < 2:
                raise InputError("Fewer than two images are left to train on; add images.")

    @property
    def test(self) -> ImageSet:
        if "test" not in self.splits:
            raise InputError("The data has no test set; add x_test and y_test to the file.")
        return self.splits["test"]

    def fingerprint(self) -> str:
        """A digest of the images, their labels and their preprocessing. Files count by name, size and time."""
        digest = hashlib.sha256()
        for name, images in sorted(self.splits.items()):
            labels = [None if column is None else column.tolist() for column in (images.labels, images.targets)]
            digest.update(repr((name, images.identity(), images.view, labels)).encode())
        return digest.hexdigest()[:16]

    def _place(self) -> tuple[int, int, torch.device]:
        """This process's rank, the number of ranks, and its device."""
        if self.trainer is None:
            return 0, 1, torch.device("cpu")
        return self.trainer.global_rank, self.trainer.world_size, self.trainer.strategy.root_device

    def train_dataloader(self) -> Batches:
        """Batches of `batch_size` for each rank. All ranks take the same number of steps, and no image comes twice."""
        rank, ranks, device = self._place()
        images, share = self.splits["train"], len(self.train_indices) // ranks
        # Batch normalisation cannot train on one image.
        starts = range(0, share - (share % self.batch_size == 1 < share), self.batch_size)

        def generate() -> Iterator[Batch]:
            # Read at the first batch: on resuming, Lightning makes the iterator before it has restored the epoch.
            epoch = self.trainer.current_epoch if self.trainer else 0
            order = np.random.default_rng([self.seed, epoch]).permutation(self.train_indices)[rank::ranks][:share]
            rng = np.random.default_rng([self.seed, epoch, rank + 1])

            def batch(start: int) -> Batch:
                chosen = order[start : start + self.batch_size]
                pixels = images.for_training(device, chosen, self.min_area, rng)
                return shift_and_flip(pixels, self.shift, self.flip, rng), _labels(images)[chosen].to(device)

            yield from (map if device.type == "cpu" or not images.is_streamed else _one_ahead)(batch, starts)

        return Batches(len(starts), generate)

    def val_dataloader(self) -> Batches:
        if "val" in self.splits:
            return self._each_once(self.splits["val"], range(len(self.splits["val"])))
        return self._each_once(self.splits["train"], self.val_indices.tolist())

    def test_dataloader(self) -> Batches:
        return self._each_once(self.test, range(len(self.test)))

    def _each_once(self, images: ImageSet, indices: Sequence[int]) -> Batches:
        """Every image on just one rank, in the same number of batches on each, so that no rank waits for another."""
        rank, ranks, device = self._place()
        labels, chunks = _labels(images), images.chunks(indices, max(self.batch_size, 256) * ranks)
        if len(chunks) > 1 and len(chunks[-1]) < ranks and len(set(images.shapes([*chunks[-2], *chunks[-1]]))) == 1:
            chunks[-2:] = [chunks[-2] + chunks[-1]]
        if min(map(len, chunks)) < ranks:
            raise InputError(f"There are too few images of one size to share among {ranks} devices; use fewer devices.")
        mine = [chunk[rank::ranks] for chunk in chunks]
        return Batches(len(mine), lambda: ((images.read(part).to(device), labels[part].to(device)) for part in mine))


def _labels(images: ImageSet) -> Tensor:
    if images.labels is None:
        raise InputError("The images have no labels; put them in a folder per class, or add a labels.csv.")
    return images.labels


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
