"""The `data` of `evaluate`, read by position as often as needed, and never held whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, default_collate

from tracenorm.errors import InputError
from tracenorm.evaluation.chunks import Chunk, by_shape

Data = DataLoader | Dataset | tuple[Any, Any] | Iterable[Any]
BATCH = 64


def given_images(data: Data, with_targets: bool) -> "Stream":
    """`with_targets` says that a third entry after the images and the labels holds the targets."""
    read = partial(as_chunk, with_targets=with_targets)
    if isinstance(data, tuple | list) and len(data) > 1 and isinstance(data[0], Tensor | np.ndarray):
        return Tensors(data, read)
    if isinstance(data, IterableDataset):
        return Stream(DataLoader(data, batch_size=1), read)
    if isinstance(data, DataLoader):
        own_loop = type(data).__iter__ is not DataLoader.__iter__ or data.batch_sampler is None
        return (Stream if own_loop or isinstance(data.dataset, IterableDataset) else Indexed)(data, read)
    if (
        isinstance(data, Sized)
        and hasattr(data, "__getitem__")
        and not isinstance(data, Tensor | np.ndarray | str | dict)
    ):
        batches = isinstance(data, list) and data and _is_batch(data[0])
        return Stream(data, read) if batches else Indexed(DataLoader(data), read)  # type: ignore[arg-type]
    raise InputError(f"The data is a {type(data).__name__}; give a DataLoader, a Dataset or a pair (images, labels).")


def _is_batch(entry: Any) -> bool:
    return isinstance(entry, Sequence) and len(entry) > 0 and getattr(entry[0], "ndim", 0) == 4


def as_chunk(batch: Any, with_targets: bool = False) -> Chunk:
    """A batch that starts with (images, labels). Its indices count from 0."""
    if not isinstance(batch, Sequence) or len(batch) < 2 or not all(isinstance(part, Tensor) for part in batch[:2]):
        raise InputError("The data's batches must start with two tensors, (images, labels); change the loader's.")
    images, labels, *more = batch
    if images.ndim != 4 or labels.shape != images.shape[:1]:
        shapes = f"images of shape {tuple(images.shape)} and labels of shape {tuple(labels.shape)}"
        raise InputError(f"A batch has {shapes}; give (N, C, H, W) and one class number for each image.")
    if labels.is_floating_point() and (labels != labels.round()).any():
        raise InputError("The labels are not whole numbers; give one class number for each image.")
    targets = torch.as_tensor(more[0]).long() if with_targets and more else None
    return Chunk(images.detach(), labels.long(), torch.arange(len(images), device=images.device), targets)


class Stream:
    """Batches that can only be read from the start. An image's position is its place in their order."""

    def __init__(self, source: Any, read: Callable[[Any], Chunk]) -> None:
        self.source, self.read = source, read

    @property
    def dataset(self) -> Any:
        return getattr(self.source, "dataset", self.source)

    @property
    def name(self) -> str:
        return "tensors" if isinstance(self.dataset, tuple | list) else type(self.dataset).__name__

    @cached_property
    def count(self) -> int:
        return sum(self.read(batch).size for batch in self.source)

    def batches(self, indices: Sequence[int]) -> Iterator[Chunk]:
        """The images at these positions, which are in rising order."""
        wanted, start = torch.zeros(self.count, dtype=torch.bool), 0
        wanted[indices] = True
        for chunk in map(self.read, self.source):
            here = wanted[start : start + chunk.size].nonzero()[:, 0]
            if len(here):
                yield chunk._replace(indices=chunk.indices + start).take(here)
            if (start := start + chunk.size) > indices[-1]:
                return
        raise InputError("The data gave fewer images when it was read again; give a loader that repeats itself.")

    def labels(self) -> tuple[Tensor, Tensor | None]:
        columns = [(chunk.labels.cpu(), chunk.targets) for chunk in self.batches(range(self.count))]
        labels, targets = zip(*columns, strict=True)
        return torch.cat(labels), None if targets[0] is None else torch.cat(targets).cpu()


class Tensors(Stream):
    @cached_property
    def count(self) -> int:
        if len({len(column) for column in self.source if hasattr(column, "__len__")}) > 1:
            raise InputError(f"There are {len(self.source[0])} images and {len(self.source[1])} labels; give one each.")
        return len(self.source[0])

    def batches(self, indices: Sequence[int]) -> Iterator[Chunk]:
        columns = [column if isinstance(column, Tensor) else np.asarray(column) for column in self.source]
        for places in torch.tensor(indices).split(BATCH):
            yield self.read([_tensor(column[places.numpy()]) for column in columns])._replace(indices=places)


class Indexed(Stream):
    """A loader's data set in its own order, so that shuffling, batch size and `drop_last` change nothing."""

    @cached_property
    def keys(self) -> Sequence[Any]:
        loader = self.source
        if loader.batch_size is None:
            return sorted({key for batch in loader.batch_sampler for key in batch})
        whole = isinstance(loader.sampler, RandomSampler) and loader.sampler.num_samples >= len(loader.dataset)
        return range(len(loader.dataset)) if whole else sorted(set(loader.sampler))

    @cached_property
    def count(self) -> int:
        return len(self.keys)

    def batches(self, indices: Sequence[int]) -> Iterator[Chunk]:
        settings = ("num_workers", "worker_init_fn", "multiprocessing_context", "timeout")
        loader = DataLoader(
            self.dataset,
            BATCH,
            sampler=[self.keys[index] for index in indices],
            collate_fn=partial(_collate_singly, self.source.collate_fn, self.read),
            **{name: getattr(self.source, name) for name in settings},
        )
        places = torch.tensor(indices)
        for chunks in loader:
            if isinstance(chunks, InputError):
                raise chunks
            for chunk in chunks:
                yield chunk._replace(indices=places[: chunk.size])
                places = places[chunk.size :]


def _collate_singly(collate: Any, read: Callable[[Any], Chunk], samples: list[Any]) -> list[Chunk] | InputError:
    """Images may differ in size, and none is padded to its neighbours'. A worker would wrap an error in a traceback."""
    if collate is default_collate and isinstance(samples[0], Sequence) and not hasattr(samples[0][0], "shape"):
        kind = type(samples[0][0]).__name__
        return InputError(f"The data set gives a {kind}, not a tensor; add a transform such as ToTensor().")
    try:
        return by_shape(read(collate([sample])) for sample in samples)
    except InputError as error:
        return error


def _tensor(column: Tensor | np.ndarray) -> Any:
    """Text stays as it is, for `as_chunk` to refuse."""
    return torch.from_numpy(column) if isinstance(column, np.ndarray) and column.dtype.kind in "biuf" else column
