"""Scoring other models on the examples that were made for one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from tracenorm.data import ImageData
from tracenorm.errors import InputError
from tracenorm.evaluation.tally import Chunk
from tracenorm.models.build import Model
from tracenorm.results import Outcomes, Row, TransferRow
from tracenorm.results.statistics import accuracies, mean
from tracenorm.runtime import ReferenceModel


@dataclass(frozen=True)
class Target:
    name: str
    subject: ReferenceModel
    labels: Tensor | None  # in this model's own class order
    size: tuple[int, int] | None  # only where it differs from the source's

    @classmethod
    def of(cls, name: str, model: Model, data: ImageData, source: ImageData) -> "Target":
        """`data` is the source's data set as this model sees it."""
        own, other = ((each.info.shape[0], each.info.classes, len(each.test)) for each in (data, source))
        if own != other:
            raise InputError(
                f"{name} has (channels, classes, test images) {own} where another model has {other}; "
                "transfer only between models for the same task."
            )
        size = None if data.info.shape == source.info.shape else data.info.shape[1:]
        return cls(name, ReferenceModel(model.module), data.test.labels, size)

    def correct(self, images: Tensor, chunk: Chunk, seed: int) -> Tensor:
        self.subject.module.to(images.device)
        if self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True).clamp(0, 1)
        labels = chunk.labels if self.labels is None else self.labels[chunk.indices.cpu()].to(images.device)
        return self.subject.predict(images, seed, chunk.indices) == labels


def transfer_rows(row: Row, outcomes: Outcomes, targets: Sequence[Target]) -> Iterator[TransferRow]:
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
