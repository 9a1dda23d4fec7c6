"""A bounded sample of the images that an attack left standing, the same however they were cut into chunks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tracenorm.geometry import Noise

KEPT = 128
STANDING_RATE = 0.2
"""A random model's survivors are those that most draws get right, not those that one draw did."""


class Survivor(NamedTuple):
    lot: float
    """Drawn from the seed and the index. The lowest are kept."""
    index_: int
    image: Tensor
    label: int
    target: int | None
    score: float
    """Higher is closer to falling."""


class Survivors:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.kept: list[Survivor] = []
        self.images = self.standing = 0
        """How many images were attacked, and how many of them stand."""
        self.gradient_free_wins = 0
        """How many fell only to the attack's own search without gradients."""

    def add(
        self,
        images: Tensor,
        labels: Tensor,
        targets: Tensor | None,
        indices: Tensor,
        *,
        clean_correct: Tensor,
        success: Tensor,
        score: Tensor,
        random: bool,
        distance: Tensor | None = None,
        gradient_free: Tensor | None = None,
    ) -> None:
        """Take one chunk's outcomes.

        `distance` is for an attack with no radius: every correct image then stands, until the radius reaches it.
        `gradient_free` is the result's extra of that name, if it has one.
        """
        standing = score < STANDING_RATE if random else ~success
        if distance is not None:
            standing, score = distance > 0, -distance
        rows = (standing & clean_correct).nonzero()[:, 0].cpu()
        self.images += len(images)
        self.standing += len(rows)
        self.gradient_free_wins += 0 if gradient_free is None else int(gradient_free.sum())
        lots = Noise(indices.cpu()[rows]).fork(("survivors", self.seed)).uniform()
        lots, order = lots.sort(stable=True)
        rows = rows[order[:KEPT]]
        aims = [None] * len(rows) if targets is None else targets.cpu()[rows].tolist()
        pixels = [image.clone() for image in images[rows.to(images.device)].cpu()]
        places, classes, scores = (column.cpu()[rows].tolist() for column in (indices, labels, score))
        self._keep(map(Survivor, lots.tolist(), places, pixels, classes, aims, scores))

    def merge(self, other: "Survivors") -> None:
        self.images += other.images
        self.standing += other.standing
        self.gradient_free_wins += other.gradient_free_wins
        self._keep(other.kept)

    def _keep(self, more: Iterable[Survivor]) -> None:
        self.kept = sorted([*self.kept, *more], key=lambda survivor: survivor[:2])[:KEPT]


def spread_out(survivors: Sequence[Survivor], count: int) -> list[Survivor]:
    """Evenly from the closest to the safest, which estimates a share far better than a plain sample."""
    ranked, count = sorted(survivors, key=lambda survivor: -survivor.score), min(count, len(survivors))
    return [ranked[(2 * place + 1) * len(ranked) // (2 * count)] for place in range(count)]


def batches(survivors: Sequence[Survivor], device: torch.device) -> list[tuple[Tensor, Tensor, Tensor | None, Tensor]]:
    """The images, labels, targets and indices of each image size."""
    groups = defaultdict(list)
    for survivor in survivors:
        groups[survivor.image.shape].append(survivor)
    return [
        (
            torch.stack([each.image for each in group]).to(device),
            torch.tensor([each.label for each in group]),
            None if group[0].target is None else torch.tensor([each.target for each in group]),
            torch.tensor([each.index_ for each in group]),
        )
        for group in groups.values()
    ]
