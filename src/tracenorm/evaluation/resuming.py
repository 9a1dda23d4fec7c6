"""Finished chunks on disk, so that a killed evaluation goes on from them."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracenorm.evaluation.gallery import Picture
from tracenorm.evaluation.tally import Tally
from tracenorm.results import load_outcomes, save_outcomes

PROGRESS = "progress"


class Part(NamedTuple):
    """All that one attack at one radius leaves of one chunk."""

    tally: Tally
    pictures: list[Picture]


def save_part(path: Path, part: Part) -> None:
    tally, pictures = part
    arrays = {f"pictures.{name}": np.array([getattr(each, name) for each in pictures]) for name in Picture._fields}
    arrays["notes"] = np.array(json.dumps([tally.flags, tally.settings, tally.seconds]))
    save_outcomes(path, tally.outcomes | arrays, None)


def load_part(path: Path) -> Part:
    outcomes = load_outcomes(path)
    notes = json.loads(outcomes.pop("notes").item())
    columns = [outcomes.pop(f"pictures.{name}") for name in Picture._fields]
    return Part(Tally(outcomes, *notes), list(map(Picture._make, zip(*columns, strict=True))))
