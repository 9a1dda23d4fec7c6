"""Results folders with known outcomes, written through the results package."""

import json
from pathlib import Path

import numpy as np

from tracenorm.flags import REVISIONS
from tracenorm.results import Examples, Row, TransferRow, interval, save_outcomes, summarise


def examples(shape=(3, 8, 8), names=("cat", "dog"), count=3):
    clean = np.random.default_rng(0).uniform(0.3, 0.7, (count, *shape)).astype("float32")
    labels = np.arange(count) % 2
    return Examples(np.arange(count), labels, 1 - labels, labels == 0, clean, clean + 0.1, names)


def row(folder, checkpoint, attack, robust, *, n=100, clean=None, names=("cat", "dog"), options=None, **fields):
    """The first `clean` images are correct, and the first `robust` (or those that it lists) stay so.

    The distances of the others fall evenly from `scale` at the first image to 0 after the last.
    """
    index = np.arange(n)
    kept = index < robust if isinstance(robust, int) else np.isin(index, robust)
    outcomes = {"index": index, "label": index % len(names), "clean_correct": index < (n if clean is None else clean)}
    distance = np.where(kept, np.inf, fields.pop("scale", 1) * (n - index) / n)
    outcomes |= {"robust": kept, "success": ~kept, "distance": distance}
    sizes = {"l2": 1.25, "nuclear": 0.75, "linf": 0.5, "rank": 2, "pixels": 300, "passes": 1, "score": 0}
    outcomes |= {name: np.full(n, size) for name, size in sizes.items()}
    path = Path(folder, "outcomes", f"{len(list(Path(folder).glob('outcomes/*')))}.npz")
    save_outcomes(path, outcomes, examples(names=names))
    defaults = {"model": "lenet", "defense": "madry", "data": "digits", "norm": "linf", "eps": 0.3, "steps": 20}
    defaults |= {"weights": checkpoint, "images": f"first {n}", "command": "tracenorm-attack", "versions": "torch 2.9"}
    fields = defaults | fields
    figures = summarise(outcomes, norms=fields.pop("norms", False), minimal=fields["eps"] is None)
    revision = REVISIONS.get(fields.get("algorithm", attack).lower(), 1)
    settings = json.dumps({"revision": revision} | (options or {}))
    return Row(checkpoint=checkpoint, attack=attack, outcomes=str(path), settings=settings, **figures | fields)


def transfer(source, target, correct, trusted=True, attack="pgd"):
    low, high = interval(correct, 100)
    figures = {"n": 100, "clean_accuracy": 1.0, "robust_accuracy": correct / 100, "ci_low": low, "ci_high": high}
    names = {"source": source, "target": target, "attack": attack, "norm": "linf", "eps": 0.3}
    return TransferRow(**names, **figures, fooling_rate=1 - correct / 100, trusted=trusted)
