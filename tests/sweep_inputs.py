"""Tiny data and a comparable view of a results folder, for the tests of sweeps."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tracenorm.results import load_outcomes, read_results

ROOT = Path(__file__).parents[1]


def training(folder, images=192, test_images=31):
    """Arguments that train a small model on three classes of noisy stripes."""
    generator = np.random.default_rng(0)
    arrays = {}
    for split, count in (("train", images), ("test", test_images)):
        labels = np.arange(count) % 3
        stripes = (np.arange(16) // 6 == labels[:, None])[:, None, :, None]
        arrays[f"x_{split}"] = (150 * stripes + generator.integers(0, 100, (count, 1, 16, 16))).astype(np.uint8)
        arrays[f"y_{split}"] = labels
    np.savez(folder / "stripes.npz", **arrays)
    return ["data=npz", f"data.path={folder / 'stripes.npz'}", "model=lenet", "data.batch_size=16"]


def figures(folder):
    """Each row without what may differ between runs, and its per-image outcomes bit for bit."""
    return [
        (
            replace(row, seconds=0, command="", outcomes=""),
            {name: values.tobytes() for name, values in load_outcomes(row.outcomes).items()},
        )
        for row in read_results(folder)
    ]
