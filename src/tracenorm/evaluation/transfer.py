"""Scoring other models on the examples that were made for one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tracenorm.evaluation.chunks import Chunk
from tracenorm.evaluation.tally import as_array
from tracenorm.results import Row, TransferRow, load_outcomes
from tracenorm.results.statistics import accuracies, mean
from tracenorm.runtime import ReferenceModel


@dataclass(frozen=True)
class Target:
    name: str
    model: ReferenceModel
    labels: Tensor | None  # in this model's own class order
    size: tuple[int, int] | None  # only where it differs from the source's

    def shown(self, images: Tensor) -> Tensor:
        """The source's images as this model takes them."""
        self.model.module.to(images.device)
        return F.interpolate(images, self.size, mode="bilinear", antialias=True).clamp(0, 1) if self.size else images

    def correct(self, images: Tensor, chunk: Chunk, seed: int) -> Tensor:
        labels = chunk.labels if self.labels is None else self.labels[chunk.indices.cpu()].to(images.device)
        return self.model.predict(self.shown(images), seed, chunk.indices) == labels


def transfer_correct(targets: Sequence[Target], chunk: Chunk, images: Tensor, seed: int) -> np.ndarray:
    """Which of these versions of the chunk's images each target gets right, with a column for each target."""
    return as_array(torch.stack([target.correct(images, chunk, seed) for target in targets], 1))


def transfer_rows(row: Row, targets: Sequence[Target]) -> Iterator[TransferRow]:
    outcomes = load_outcomes(row.outcomes)
    for column, target in enumerate(targets):
        clean, robust = outcomes["transfer_clean"][:, column], outcomes["transfer_robust"][:, column]
        yield TransferRow(
            source=row.checkpoint,
            target=target.name,
            attack=row.attack,
            norm=row.norm,
            eps=row.eps,
            **accuracies(clean, robust),
            fooling_rate=mean(~robust[clean]),
            trusted=row.trusted,
        )
