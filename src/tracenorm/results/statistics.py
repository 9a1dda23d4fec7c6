"""Accuracies, intervals and means from per-image outcomes."""

from math import sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from tracenorm.results.outcomes import Outcomes

_Z = NormalDist().inv_cdf(0.975)


def interval(hits: int, n: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion; it keeps a width at 0 and at 1, where robust accuracies often lie."""
    centre, spread = hits + _Z**2 / 2, _Z * sqrt(hits * (n - hits) / n + _Z**2 / 4)
    low, high = (centre - spread) / (n + _Z**2), (centre + spread) / (n + _Z**2)
    return low if hits else 0.0, high if hits < n else 1.0


def per_class(labels: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The classes that occur, the number of images in each, and the accuracy on each."""
    classes, members, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return classes, counts, np.bincount(members, weights=correct) / counts


def balanced(labels: np.ndarray, correct: np.ndarray) -> float:
    """The mean of the accuracies on the classes that occur."""
    return float(per_class(labels, correct)[2].mean())


def mean(values: np.ndarray) -> float | None:
    return float(values.mean(dtype=np.float64)) if len(values) else None


def accuracies(clean: np.ndarray, robust: np.ndarray) -> dict[str, Any]:
    low, high = interval(int(robust.sum()), len(robust))
    return {
        "n": len(robust),
        "clean_accuracy": mean(clean),
        "robust_accuracy": mean(robust),
        "ci_low": low,
        "ci_high": high,
    }


def summarise(outcomes: Outcomes, *, norms: bool = False, minimal: bool = False) -> dict[str, Any]:
    """The figures of a `Row`.

    `norms` asks for mean norms, which say nothing where a fixed-radius attack stopped early. They are over the
    correctly classified images; for a `minimal` (minimal-norm) attack, over those of them that it fooled.
    """
    labels, clean, robust = outcomes["label"], outcomes["clean_correct"], outcomes["robust"]
    figures = accuracies(clean, robust) | {
        "balanced_clean_accuracy": balanced(labels, clean),
        "balanced_robust_accuracy": balanced(labels, robust),
        "mean_passes": mean(outcomes["passes"]),
    }
    for name in ("success", "saved_success", "strict_success"):
        figures[f"{name}_rate"] = mean(outcomes[name][clean]) if name in outcomes else None
    measured = clean & outcomes["success"] if minimal else clean
    for name in ("l2", "nuclear", "linf", "rank", "pixels"):
        figures[f"mean_{name}"] = mean(outcomes[name][measured]) if norms or minimal else None
    figures["median_distance"] = float(np.median(outcomes["distance"][clean])) if minimal and clean.any() else None
    return figures
