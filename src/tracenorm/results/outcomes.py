"""One row's per-image outcomes and example images, in one .npz file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from tracenorm.errors import InputError
from tracenorm.files import atomic_write
from tracenorm.results.rows import FORMAT

# One value per image, in order of `index`: index, label, clean_correct, success, robust (still classified correctly),
# distance, l2, linf, nuclear, rank, pixels, passes, first_success_step and score. docs/formats.md lists the rest.
Outcomes = dict[str, np.ndarray]


class Examples(NamedTuple):
    """A few attacked images: `clean` and `adversarial` are (K, C, H, W) in [0, 1], the others (K,)."""

    position: np.ndarray  # the image's index in the test set
    label: np.ndarray
    prediction: np.ndarray  # on the adversarial image
    success: np.ndarray
    clean: np.ndarray
    adversarial: np.ndarray
    class_names: Sequence[str] = ()
    distance: np.ndarray | None = None  # in the attack's own norm; `load_examples` takes it from the outcomes


_STORED = Examples._fields[:-1]


def save_outcomes(path: str | Path, outcomes: Outcomes, examples: Examples | None) -> None:
    shown = {name: getattr(examples, name) for name in _STORED} if examples else {}
    arrays: dict[str, Any] = outcomes | {f"examples.{name}": np.asarray(value) for name, value in shown.items()}
    with atomic_write(path) as file:
        np.savez(file, format=FORMAT, **arrays)


def load_outcomes(path: str | Path) -> Outcomes:
    """Read the per-image outcomes at `row.outcomes`."""
    return _read(path)


def load_examples(path: str | Path) -> Examples:
    """Read the example images at `row.outcomes`."""
    wanted = ["index", "distance", *(f"examples.{name}" for name in _STORED)]
    index, distance, position, *arrays, names = _read(path, wanted).values()
    return Examples._make([position, *arrays, names.tolist(), distance[np.searchsorted(index, position)]])


def load_class_names(path: str | Path) -> list[str]:
    return _read(path, ["examples.class_names"])["examples.class_names"].tolist()


def _read(path: str | Path, names: Iterable[str] = ()) -> Outcomes:
    try:
        with Path(path).open("rb") as file, np.load(file) as arrays:
            names = names or [name for name in arrays if name != "format" and not name.startswith("examples.")]
            return {name: arrays[name] for name in names}
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"Cannot read the outcomes in {path} ({error}); copy the whole results folder.") from None
