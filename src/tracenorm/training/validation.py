"""Robust accuracy during training. The training attack alone would miss a model that learns to hide its gradients."""

from collections.abc import Sequence
from math import ceil, isfinite, sqrt

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric, SumMetric

from tracenorm.attacks import Attack, Auto
from tracenorm.attacks.checks.alarms import is_alarming
from tracenorm.runtime import ReferenceModel

SAMPLE, LEAST_STRIDE = 128, 3
"""`Auto` attacks about this many images, and at most every third."""
EFFORT = 0.6
WIDE_GAP, USUAL_GAP = 0.1, 0.05


def short_autos(attacks: Sequence[Attack]) -> list[Auto]:
    """One for each threat model of these attacks."""
    bounded = {(a.threat.name, a.eps): a for a in attacks if isinstance(a, Attack) and a.eps is not None}
    return [Auto(a.eps, norm=a.norm, mask=a.mask, seed=a.seed, effort=EFFORT) for a in bounded.values()]


def withstands(model: nn.Module, attacks: Sequence[Attack], images: Tensor, labels: Tensor) -> Tensor:
    reference = ReferenceModel(model)
    results = [attack(reference, images, labels) for attack in attacks]
    success = torch.stack([result.success for result in results])
    if not reference.traits.random:
        return ~success.any(0)
    # Several looks at a random model would count its luck as the attacks' success.
    return ~success.gather(0, torch.stack([result.score for result in results]).argmax(0, keepdim=True))[0]


class RobustAccuracy(nn.Module):
    """The accuracy under `attacks`, times the share of it that is left on a sample under the stronger `audits`."""

    def __init__(self) -> None:
        super().__init__()
        self.under_attacks, self._stood, self._stand = MeanMetric(), SumMetric(), SumMetric()
        self._sample: list[tuple[Tensor, Tensor, Tensor]] = []
        self._seen = self._stride = 0

    def reset(self) -> None:
        for metric in (self.under_attacks, self._stood, self._stand):
            metric.reset()
        self._sample, self._seen, self._stride = [], 0, 0

    def update(self, images: Tensor, labels: Tensor, standing: Tensor, batches: float) -> None:
        """Count one of so many batches, and keep a sample that is spread over them, since they may come by class."""
        self.under_attacks.update(standing)
        total = batches * len(images) if isfinite(batches) else 0
        self._stride = self._stride or max(LEAST_STRIDE, ceil(total / SAMPLE))
        rows = slice(-self._seen % self._stride, max(0, SAMPLE * self._stride - self._seen), self._stride)
        self._sample.append((images[rows].clone(), labels[rows], standing[rows]))
        self._seen += len(images)

    def audit(self, model: nn.Module, audits: Sequence[Attack]) -> None:
        """Attack the sample that has been kept since the last call."""
        for shape in {images.shape[1:] for images, _, _ in self._sample}:
            alike = (part for part in self._sample if part[0].shape[1:] == shape)
            images, labels, stood = map(torch.cat, zip(*alike, strict=True))
            self._stood.update(stood.sum())
            self._stand.update((withstands(model, audits, images, labels) if audits and stood.any() else stood).sum())
        self._sample = []

    def compute(self) -> float:
        return float(self.under_attacks.compute()) * self._share_left()

    def standard_error(self) -> float:
        """The part of it that comes from auditing only a sample."""
        share, stood = self._share_left(), float(self._stood.compute())
        return float(self.under_attacks.compute()) * sqrt(share * (1 - share) / max(1, stood))

    def _share_left(self) -> float:
        stood, stand = float(self._stood.compute()), float(self._stand.compute())
        return min(1, stand / stood) if stood else 1

    def has_wide_gap(self) -> bool:
        stood, stand = int(self._stood.compute()), int(self._stand.compute())
        gap = float(self.under_attacks.compute()) - self.compute()
        return gap > WIDE_GAP and is_alarming(stood - stand, stood, USUAL_GAP)
