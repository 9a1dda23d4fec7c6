"""Finished chunks on disk, so that a killed evaluation goes on from them."""

import json
from pathlib import Path

import numpy as np

from tracenorm.evaluation.tally import Tally
from tracenorm.results import load_examples, load_outcomes, save_outcomes


def save_tally(path: Path, tally: Tally) -> None:
    notes = json.dumps([tally.flags, tally.trusted, tally.settings, tally.seconds])
    save_outcomes(path, tally.outcomes | {"notes": np.array(notes)}, tally.examples)


def load_tally(path: Path, with_examples: bool) -> Tally:
    outcomes = load_outcomes(path)
    flags, trusted, settings, seconds = json.loads(outcomes.pop("notes").item())
    return Tally(outcomes, flags, trusted, settings, seconds, load_examples(path) if with_examples else None)
