"""The columns of the CSV files. Accuracies and rates are fractions; None is a blank cell."""

import json
from dataclasses import dataclass
from typing import Any

from tracenorm.errors import InputError
from tracenorm.flags import REVISIONS

FORMAT = 2
OUTDATED = "outdated"


@dataclass(frozen=True, kw_only=True)
class Row:
    """A line of results.csv: one checkpoint under one attack setting at one radius."""

    checkpoint: str
    name: str = ""  # the user's name for the model
    model: str = ""
    defense: str = ""
    data: str = ""
    attack: str
    norm: str
    eps: float | None  # blank for a minimal-norm attack at any distance
    steps: int | None = None
    start: str = ""
    n: int
    clean_accuracy: float
    robust_accuracy: float
    ci_low: float
    ci_high: float
    mean_l2: float | None = None
    mean_nuclear: float | None = None
    seconds: float = 0.0
    seed: int = 0
    trusted: bool = True
    flags: str = ""  # names from tracenorm.flags, separated by spaces
    auto_gain: float | None = None  # the share of all the images that Auto would take off the robust accuracy
    audited: int | None = None  # the images in the sample of Auto's last audit
    audit_broken: int | None = None  # those of them that the audit broke
    balanced_clean_accuracy: float | None = None
    balanced_robust_accuracy: float | None = None
    success_rate: float | None = None  # over the correctly classified images, like the means
    saved_success_rate: float | None = None  # the same, judged on the saved 8-bit files
    strict_success_rate: float | None = None  # the same, at the blind-spot attack's stricter radius
    mean_linf: float | None = None
    mean_rank: float | None = None
    mean_pixels: float | None = None
    median_distance: float | None = None  # minimal-norm attacks only; a failure counts as infinite
    median_low: float | None = None
    median_high: float | None = None
    mean_passes: float | None = None
    threat: str = ""  # the norm, and whatever else changes the attacker's task: targets, a mask, a shift
    random: bool = False
    draws: int | None = None
    labels: str = "true"  # "predicted" where the model's own predictions stand in
    subset: str = "all"
    train_seed: int | None = None
    weights: str = ""  # digest of the model
    images: str = ""  # digest of the test images and labels: rows that share it can be paired image by image
    algorithm: str = ""  # the class of the attack that searched, whatever `attack` calls it
    settings: str = "{}"  # JSON: the attack's arguments and its automatic choices
    command: str = ""
    versions: str = ""
    outcomes: str = ""  # the per-image file: relative to the folder on disk, a full path in memory
    format: int = FORMAT  # of the release that made the row, also once it is copied to a newer file

    @property
    def arguments(self) -> dict[str, Any]:
        """`settings`, parsed."""
        try:
            return {**json.loads(self.settings or "{}")}
        except (ValueError, TypeError):
            raise InputError(
                f"The settings of {self.attack} on {self.checkpoint} are not JSON; restore results.csv."
            ) from None

    @property
    def outdated(self) -> bool:
        """Whether the attack or the checks have become stronger since. A worst case says so in its flags."""
        today = max((revision for name, revision in REVISIONS.items() if self.is_made_by(name)), default=1)
        return self.format == 1 or self.arguments.get("revision", 1) < today or OUTDATED in self.flags.split()

    def is_made_by(self, *names: str) -> bool:
        """Whether the attack that searched has one of these config names."""
        return _plain(self.algorithm or self.attack) in map(_plain, names)


def _plain(name: str) -> str:
    """A class and its config differ only in case and underscores: MinNorm and min_norm."""
    return name.replace("_", "").lower()


@dataclass(frozen=True, kw_only=True)
class TransferRow:
    """A line of transfer.csv: one target model, scored on the examples made for one source model."""

    source: str
    target: str
    attack: str
    norm: str
    eps: float | None
    n: int
    clean_accuracy: float
    robust_accuracy: float
    ci_low: float
    ci_high: float
    fooling_rate: float | None  # of the images that the target classifies correctly
    trusted: bool = True
    format: int = FORMAT


@dataclass(frozen=True, kw_only=True)
class ClassRow:
    """A line of classes.csv: one class of one row of results.csv."""

    checkpoint: str
    attack: str
    norm: str
    eps: float | None
    label: int
    name: str
    n: int
    clean_accuracy: float
    robust_accuracy: float
    trusted: bool = True
