"""The columns of the CSV files. Accuracies and rates are fractions; None is a blank cell."""

from dataclasses import dataclass

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Row:
    """A line of results.csv: one checkpoint under one attack setting at one radius."""

    checkpoint: str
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
    balanced_clean_accuracy: float | None = None
    balanced_robust_accuracy: float | None = None
    success_rate: float | None = None  # over the correctly classified images, like the means
    saved_success_rate: float | None = None  # the same, judged on the saved 8-bit files
    strict_success_rate: float | None = None  # the same, at the blind-spot attack's stricter radius
    mean_linf: float | None = None
    mean_rank: float | None = None
    mean_pixels: float | None = None
    median_distance: float | None = None  # minimal-norm attacks only; a failure counts as infinite
    mean_passes: float | None = None
    threat: str = ""  # the norm, and whatever else changes the attacker's task: targets, a mask, a shift
    random: bool = False
    draws: int | None = None
    labels: str = "true"  # "predicted" where the model's own predictions stand in
    subset: str = "all"
    train_seed: int | None = None
    weights: str = ""  # digest of the model
    images: str = ""  # digest of the test images and labels: rows that share it can be paired image by image
    settings: str = "{}"  # JSON: the attack's arguments and its automatic choices
    command: str = ""
    versions: str = ""
    outcomes: str = ""  # the per-image file: relative to the folder on disk, a full path in memory
    format: int = FORMAT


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
