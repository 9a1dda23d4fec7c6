"""Which test images are attacked, towards which classes, and whether the model is fit to be attacked on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np
import torch
from torch import Tensor

from tracenorm.data import ImageData
from tracenorm.errors import InputError
from tracenorm.evaluation.tally import Chunk, images_per_chunk
from tracenorm.results import balanced
from tracenorm.runtime import ReferenceModel

GLANCE, PROBE = 64, 500


@dataclass(frozen=True)
class Selection:
    """The settings of conf/attack.yaml that choose and cut up the images."""

    samples: int | None = None
    subset: str = "random"
    targets: str | int | None = None
    chunk: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("samples", 1), ("chunk", 1), ("seed", 0)):
            value = getattr(self, name)
            if (value is not None or name == "seed") and (type(value) is not int or value < least):
                raise InputError(f"{name}={value} is not usable; give a whole number of at least {least}.")
        if self.subset not in ("random", "correct", "first"):
            raise InputError(f"subset={self.subset} is unknown; use random, correct or first.")
        if self.targets not in (None, "random", "next", "data") and type(self.targets) is not int:
            raise InputError(f"targets={self.targets} is unknown; use random, next, data or the number of a class.")

    def check_fit(self, name: str, subject: ReferenceModel, data: ImageData, device: torch.device) -> None:
        """Refuse a model near chance, on which every attack would look perfect."""
        if data.test.labels is None:
            return
        # Classes take turns, so that a rare one is among the few images that this looks at.
        order = self._shuffled(data)
        labels = data.test.labels.numpy()[order]
        by_class = labels.argsort(kind="stable")
        turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
        most = min(PROBE, 2 * images_per_chunk(data.info.shape, device))
        order = order[by_class[np.lexsort((by_class, turn))]][:most]
        chance = 1 / data.info.classes
        for looked in (order[:GLANCE], order):
            accuracy = balanced(data.test.labels.numpy()[looked], self._correct(subject, data, looked, device))
            if accuracy > chance + 0.3:  # five standard errors of a glance, or more
                return
        if accuracy < chance + np.clip(2 * sqrt(chance * (1 - chance) / len(order)), 0.05, 0.2):
            raise InputError(
                f"{name} has a balanced clean accuracy of {accuracy:.1%} on {data.info.name}, near chance "
                f"({chance:.1%}); check the normalisation (model.mean, model.std), the class order (model.class_names) "
                "and the weights, or set allow_chance=true to go on."
            )

    def choose(self, subject: ReferenceModel, data: ImageData, device: torch.device) -> list[int]:
        """The positions of the images to attack. A larger sample with the same seed contains a smaller one."""
        order = np.arange(len(data.test)) if self.subset == "first" else self._shuffled(data)
        labels = data.test.labels
        if self.targets == "data" and data.test.targets is None:
            raise InputError("targets=data needs a target column in the labels file; add one, or use targets=random.")
        if isinstance(self.targets, int) and not 0 <= self.targets < data.info.classes:
            raise InputError(f"targets={self.targets} is not a class; give one from 0 to {data.info.classes - 1}.")
        if labels is not None and self.targets is not None:
            order = order[(self._targets(data, labels, torch.arange(len(labels))) != labels).numpy()[order]]
        if labels is not None and self.subset == "correct":
            wanted, kept = self.samples or len(order), order[:0]
            while len(kept) < wanted and len(order):
                block, order = np.split(order, [max(16, wanted - len(kept))])
                kept = np.append(kept, block[self._correct(subject, data, block, device)])
            order = kept
        if not len(order):
            raise InputError(f"No image is left with subset={self.subset} and targets={self.targets}; change one.")
        return sorted(order[: self.samples].tolist())

    def chunks(
        self,
        subject: ReferenceModel,
        data: ImageData,
        indices: Sequence[int],
        device: torch.device,
        rank: int,
        ranks: int,
    ) -> Iterator[Chunk]:
        """This process's share of the images, read one chunk at a time."""
        size = self.chunk or images_per_chunk(data.info.shape, device)
        if ranks > 1:
            subject.predict(data.test.read(indices[:1]).to(device))
            # A random model's verdict draws follow the chunks, which must then not depend on the number of processes.
            size = size if subject.traits.random else min(size, ceil(len(indices) / ranks))
        # Where sizes are mixed, the largest chunk comes first, to give the diagnostics enough images.
        parts = sorted(data.test.chunks(indices, size), key=len, reverse=True)
        for number, part in list(enumerate(parts))[rank::ranks]:
            images, places = data.test.read(part), torch.tensor(part)
            if data.test.labels is None:
                labels = subject.predict(images.to(device), self.seed + 1, places).cpu()
            else:
                labels = data.test.labels[places]
            targets = None if self.targets is None else self._targets(data, labels, places)
            yield Chunk(images, labels, places, targets, first=number == 0)

    def _shuffled(self, data: ImageData) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(len(data.test))

    def _correct(
        self, subject: ReferenceModel, data: ImageData, indices: np.ndarray, device: torch.device
    ) -> np.ndarray:
        assert data.test.labels is not None
        correct = torch.zeros(len(data.test), dtype=torch.bool)
        for part in data.test.chunks(indices, images_per_chunk(data.info.shape, device)):
            # Other draws than the verdict's, or a random model would be judged on those that chose the images.
            predictions = subject.predict(data.test.read(part).to(device), self.seed + 1, torch.tensor(part))
            correct[part] = predictions.cpu() == data.test.labels[part]
        return correct.numpy()[indices]

    def _targets(self, data: ImageData, labels: Tensor, places: Tensor) -> Tensor:
        classes = data.info.classes
        if self.targets == "random":
            offsets = np.random.default_rng([self.seed, 1]).integers(1, classes, len(data.test))
            return (labels + torch.from_numpy(offsets)[places]) % classes
        if self.targets == "next":
            return (labels + 1) % classes
        if isinstance(self.targets, int):
            return torch.full_like(labels, self.targets)
        assert data.test.targets is not None
        return data.test.targets[places]
