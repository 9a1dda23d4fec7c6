"""The test set of the command line's `data=`: whether the model is fit for it, which images, and in which chunks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np
import torch
from torch import Tensor

from tracenorm.data import ImageData
from tracenorm.errors import InputError
from tracenorm.evaluation.chunks import OPENING, Chunk, images_per_chunk, read_ahead
from tracenorm.evaluation.selection import Selection
from tracenorm.results import balanced
from tracenorm.runtime import PROBE_IMAGES, ReferenceModel

GLANCE, LONG_LOOK = 64, 500


@dataclass(frozen=True)
class StoredImages:
    data: ImageData
    selection: Selection
    model: ReferenceModel
    device: torch.device

    def check_fit(self, name: str) -> None:
        """Refuse a model near chance, on which every attack would look perfect."""
        test, info = self.data.test, self.data.info
        if test.labels is None:
            return
        # Classes take turns, so that a rare one is among the few images that this looks at.
        order = self.selection.shuffled(len(test))
        labels = test.labels.numpy()[order]
        by_class = labels.argsort(kind="stable")
        turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
        most = min(LONG_LOOK, 2 * images_per_chunk(info.shape, self.device))
        order = order[by_class[np.lexsort((by_class, turn))]][:most]
        chance = 1 / info.classes
        for looked in (order[:GLANCE], order):
            accuracy = balanced(test.labels.numpy()[looked], self._correct(looked))
            if accuracy > chance + 0.3:  # five standard errors of a glance, or more
                return
        if accuracy < chance + np.clip(2 * sqrt(chance * (1 - chance) / len(order)), 0.05, 0.2):
            raise InputError(
                f"{name} has a balanced clean accuracy of {accuracy:.1%} on {info.name}, near chance "
                f"({chance:.1%}); check the normalisation (model.mean, model.std), the class order (model.class_names) "
                "and the weights, or set allow_chance=true to go on."
            )

    def choose(self) -> list[int]:
        """The positions of the images to attack."""
        test, selection = self.data.test, self.selection
        selection.check_classes(self.data.info.classes)
        order = selection.candidates(len(test), lambda: (test.labels, test.targets))
        if test.labels is not None and selection.subset == "correct":
            wanted, kept = selection.samples or len(order), order[:0]
            while len(kept) < wanted and len(order):
                block, order = np.split(order, [max(16, wanted - len(kept))])
                kept = np.append(kept, block[self._correct(block)])
            order = kept
        return selection.draw(order)

    def probe(self, indices: Sequence[int]) -> Tensor:
        """The images that `chunks.probe` would take, without reading the others."""
        alike, *_ = self._by_shape(indices[:OPENING]).values()
        return self._read(alike[:PROBE_IMAGES]).images

    def chunks(self, indices: Sequence[int], rank: int, ranks: int) -> Iterator[Chunk]:
        """This process's share of the images, read one chunk at a time. The model has been examined."""
        parts = []
        for shape, alike in self._by_shape(indices).items():
            size = self.selection.chunk or images_per_chunk(shape, self.device)
            # A random model's verdict draws follow the chunks, which must then not depend on the number of processes.
            size = size if self.model.traits.random else min(size, ceil(len(indices) / ranks))
            parts += [alike[start : start + size] for start in range(0, len(alike), size)]
        for chunk in read_ahead(map(self._read, parts[rank::ranks]), self.device):
            if self.data.test.labels is None:
                chunk = chunk._replace(labels=self._predict(chunk))
            yield self.selection.aimed(chunk, self.data.info.classes)

    def _by_shape(self, indices: Sequence[int]) -> dict[tuple[int, ...], list[int]]:
        groups = defaultdict(list)
        for index, shape in zip(indices, self.data.test.shapes(indices), strict=True):
            groups[tuple(shape)].append(index)
        return groups

    def _read(self, part: Sequence[int]) -> Chunk:
        test, places = self.data.test, torch.tensor(part)
        labels = torch.zeros_like(places) if test.labels is None else test.labels[places]
        return Chunk(test.read(part), labels, places, None if test.targets is None else test.targets[places])

    def _predict(self, chunk: Chunk) -> Tensor:
        # Other draws than the verdict's, or a random model would be judged on those that chose the images or labels.
        return self.model.predict(chunk.images.to(self.device), self.selection.seed + 1, chunk.indices).cpu()

    def _correct(self, indices: np.ndarray) -> np.ndarray:
        correct = torch.zeros(len(self.data.test), dtype=torch.bool)
        for part in self.data.test.chunks(indices, images_per_chunk(self.data.info.shape, self.device)):
            chunk = self._read(part)
            correct[part] = self._predict(chunk) == chunk.labels
        return correct.numpy()[indices]
