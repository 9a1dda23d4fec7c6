"""Which images are attacked, and towards which classes."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.evaluation.chunks import Chunk

Labels = Callable[[], tuple[Tensor | None, Tensor | None]]
"""Gives all the images' labels and the data's own targets, where there are such. It may have to read every image."""


@dataclass(frozen=True)
class Selection:
    """The settings of conf/attack.yaml and of `evaluate` that choose and cut up the images."""

    samples: int | None = None
    subset: str = "random"
    targets: str | int | None = None
    chunk: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Integral) and not isinstance(value, bool):  # NumPy's, too
                vars(self)[name] = int(value)
        for name, least in (("samples", 1), ("chunk", 1), ("seed", 0)):
            value = getattr(self, name)
            if (value is not None or name == "seed") and (type(value) is not int or value < least):
                raise InputError(f"{name}={value} is not usable; give a whole number of at least {least}.")
        if self.subset not in ("random", "correct", "first"):
            raise InputError(f"subset={self.subset} is unknown; use random, correct or first.")
        if not isinstance(self.targets, str | None) and type(self.targets) is not int:
            raise InputError(f"targets is a {type(self.targets).__name__}; use random, next, data or a class's number.")
        if isinstance(self.targets, str) and self.targets not in ("random", "next", "data"):
            raise InputError(f"targets={self.targets} is unknown; use random, next, data or the number of a class.")

    @property
    def aim(self) -> str:
        """The targets, as a row's threat names them."""
        if self.targets is None:
            return ""
        return f"targets={self.targets}" + (f" (seed {self.seed})" if self.targets == "random" else "")

    def shuffled(self, count: int) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(count)

    def candidates(self, count: int, labels: Labels) -> np.ndarray:
        """The images that may be attacked, in the order of drawing, so that a larger sample contains a smaller one."""
        order = np.arange(count) if self.subset == "first" else self.shuffled(count)
        if self.targets in (None, "random", "next"):
            return order
        own, given = labels()
        if self.targets == "data" and given is None:
            raise InputError("targets=data needs a target column beside the labels; add one, or use targets=random.")
        # An image cannot be attacked towards its own class.
        aims = np.asarray(given if self.targets == "data" else self.targets)
        return order if own is None else order[(own.numpy() != aims)[order]]

    def draw(self, candidates: np.ndarray) -> list[int]:
        if not len(candidates):
            raise InputError(f"No image is left with subset={self.subset} and targets={self.targets}; change one.")
        return sorted(candidates[: self.samples].tolist())

    def subset_of(self, drawn: int, count: int) -> str:
        """A row's `subset`."""
        return "all" if drawn == count and self.subset != "correct" else self.subset

    def check_classes(self, classes: int) -> None:
        if isinstance(self.targets, int) and not 0 <= self.targets < classes:
            raise InputError(f"targets={self.targets} is not a class; give one from 0 to {classes - 1}.")

    def aimed(self, chunk: Chunk, classes: int) -> Chunk:
        """The chunk with its targets. It comes with the data's own, if there are any."""
        if self.targets is None:
            return chunk._replace(targets=None)
        if self.targets == "data":
            return chunk
        if isinstance(self.targets, int):
            return chunk._replace(targets=torch.full_like(chunk.labels, self.targets))
        offsets = torch.ones_like(chunk.labels)
        if self.targets == "random":
            drawn = np.random.default_rng([self.seed, 1]).integers(1, classes, int(chunk.indices.max()) + 1)
            offsets = torch.from_numpy(drawn).to(offsets)[chunk.indices]
        return chunk._replace(targets=(chunk.labels + offsets) % classes)
