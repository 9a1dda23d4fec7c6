"""What a minimal-norm attack's distances say: accuracy at every radius, and which of two models is further."""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from tracenorm.errors import InputError
from tracenorm.results.outcomes import load_outcomes
from tracenorm.results.rows import Row
from tracenorm.results.statistics import fair_coin_cdf


class Curve(NamedTuple):
    """A step function: `accuracy[i]` holds from `radii[i]` up to the next radius, and `radii[0]` is 0."""

    radii: np.ndarray
    accuracy: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def at(self, radius: float) -> float:
        return float(self.accuracy[np.searchsorted(self.radii, radius, side="right") - 1])


class PairedTest(NamedTuple):
    """On how many images the first row's distance is the larger, the smaller and the same."""

    further: int
    nearer: int
    tied: int
    p_value: float  # two-sided


def accuracy_curve(row: Row) -> Curve:
    """Accuracy against radius, in a 95% band that holds at all radii at once (Dvoretzky, Kiefer and Wolfowitz)."""
    distances = np.sort(_distances(row))
    radii = np.unique(np.append(0, distances[np.isfinite(distances)]))
    accuracy = 1 - np.searchsorted(distances, radii, side="right") / len(distances)
    width = sqrt(log(2 / 0.05) / (2 * len(distances)))
    return Curve(radii, accuracy, (accuracy - width).clip(0, 1), (accuracy + width).clip(0, 1))


def paired_test(first: Row, second: Row) -> PairedTest:
    """The exact sign test of two rows' distances, image by image. It needs only their order, so infinity counts."""
    one, other = _distances(first), _distances(second)
    if len({(row.images, row.n, row.threat or row.norm) for row in (first, second)}) > 1:
        raise InputError("The two rows differ in their images or their threat model; attack both models alike.")
    further, nearer = int((one > other).sum()), int((one < other).sum())
    p_value = 2 * fair_coin_cdf(further + nearer)[min(further, nearer)]
    return PairedTest(further, nearer, len(one) - further - nearer, min(1.0, float(p_value)))


def _distances(row: Row) -> np.ndarray:
    """The radius at which each image is lost: 0 if it is misclassified as it is, and infinite if the attack failed."""
    if row.eps is not None:
        raise InputError(f"{row.attack} ran at one radius, so it has no curve; use attack=min_norm with no eps.")
    outcomes = load_outcomes(row.outcomes)
    distances = np.where(outcomes["robust"], np.inf, outcomes["distance"].astype(np.float64))
    return np.where(outcomes["clean_correct"], distances, 0)
