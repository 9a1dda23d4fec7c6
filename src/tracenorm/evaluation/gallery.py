"""The few images that a row shows, chosen alike however its images were cut into chunks and processes."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tracenorm.attacks.blind_spot import unwrapped
from tracenorm.evaluation.suite import AnyAttack
from tracenorm.evaluation.tally import as_array
from tracenorm.results import Examples, Outcomes
from tracenorm.runtime import ReferenceModel

EXAMPLES = 6
CANDIDATES = 48
"""Kept of a minimal-norm attack, whose quantiles are known only at the end."""
QUANTILES = (0.1, 0.5, 0.9)


class Picture(NamedTuple):
    place: int  # lower is shown first
    position: int
    clean: np.ndarray
    adversarial: np.ndarray


class Gallery:
    def __init__(self, minimal: bool) -> None:
        self.minimal, self.size = minimal, CANDIDATES if minimal else EXAMPLES
        self.pictures: list[Picture] = []

    def select(self, attack: AnyAttack, outcomes: Outcomes, images: Tensor, adversarial: Tensor) -> list[Picture]:
        """Those of a chunk's images that would enter the gallery."""
        # Images that the attack itself fooled come first; those that were wrong from the start show nothing.
        interest = outcomes["clean_correct"] * (1 + outcomes["success"].astype(np.int64))
        # Steps of the golden ratio spread the choice over the data set, which may be sorted by class.
        places = outcomes["index"] * 2654435761 % 2**32 - interest * 2**32
        worst = self.pictures[-1].place if len(self.pictures) == self.size else np.inf
        rows = [row for row in places.argsort()[: self.size].tolist() if places[row] < worst]
        clean = unwrapped(attack, images)[1]
        return [
            Picture(int(places[row]), int(outcomes["index"][row]), as_array(clean[row]), as_array(adversarial[row]))
            for row in rows
        ]

    def add(self, pictures: Iterable[Picture]) -> None:
        self.pictures = sorted([*self.pictures, *pictures], key=lambda picture: picture.place)[: self.size]

    def examples(self, outcomes: Outcomes, model: ReferenceModel, seed: int) -> Examples:
        ((shape, _),) = Counter(picture.clean.shape for picture in self.pictures).most_common(1)
        pictures = [picture for picture in self.pictures if picture.clean.shape == shape]
        rows = np.searchsorted(outcomes["index"], [picture.position for picture in pictures])
        typical = _at_quantiles(outcomes, rows) if self.minimal else []
        shown = list(dict.fromkeys([*typical, *range(len(pictures))]))[:EXAMPLES]
        clean = np.stack([pictures[each].clean for each in shown])
        adversarial = np.stack([pictures[each].adversarial for each in shown])
        position, label, success, distance = (
            outcomes[name][rows[shown]] for name in ("index", "label", "success", "distance")
        )
        prediction = as_array(model.predict(torch.from_numpy(adversarial), seed, torch.from_numpy(position)))
        return Examples(position, label, prediction, success, clean, adversarial, distance=distance)


def _at_quantiles(outcomes: Outcomes, rows: np.ndarray) -> list[int]:
    """Which of the rows were fooled nearest to the radii where 10%, 50% and 90% of the correct images fall."""
    correct, distances = outcomes["clean_correct"], outcomes["distance"]
    fooled = np.flatnonzero((correct & outcomes["success"])[rows])
    if not len(fooled):
        return []
    candidates = distances[rows[fooled]]
    radii = np.quantile(distances[correct], QUANTILES, method="inverted_cdf").clip(max=candidates.max())
    return [int(fooled[np.abs(candidates - radius).argmin()]) for radius in radii]
