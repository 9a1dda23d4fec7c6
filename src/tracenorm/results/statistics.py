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


def fair_coin_cdf(n: int) -> np.ndarray:
    """The chance of at most 0, 1, ..., n heads in n tosses."""
    heads = np.arange(1, n + 1)
    log_ways = np.append(0, np.log((n + 1 - heads) / heads).cumsum())
    return np.exp(log_ways - n * np.log(2)).cumsum()


def median_interval(values: np.ndarray) -> tuple[float, float]:
    """A distribution-free 95% interval for the median of distances. Under six of them bound nothing."""
    bounds = np.concatenate([[0], np.sort(values), [np.inf]])
    rank = int((fair_coin_cdf(len(values)) <= 0.025).sum())
    return float(bounds[rank]), float(bounds[-1 - rank])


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
    for column, name in (("audited", "audited"), ("audit_broken", "audit_success")):
        figures[column] = int(outcomes[name].sum()) if name in outcomes else None
    figures |= dict.fromkeys(("median_distance", "median_low", "median_high"))
    if minimal and clean.any():
        distances = outcomes["distance"][clean]
        figures["median_distance"] = float(np.median(distances))
        figures["median_low"], figures["median_high"] = median_interval(distances)
    return figures
