"""What an attack returns."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Result:
    """Every tensor has one entry per image."""

    images: Tensor
    """Inside the ball and inside [0, 1]."""
    success: Tensor
    """The caller's own model misclassifies the image (targeted: predicts the target)."""
    distance: Tensor
    """In the attack's own norm; infinite where a minimal-norm attack failed."""
    clean_correct: Tensor
    passes: Tensor
    """Forward and backward passes of the model, each counted as one."""
    first_success_step: Tensor
    """0 if the clean image meets the goal, and -1 for a failure."""
    score: Tensor
    """Higher is stronger. For a random model it comes from other draws than the verdict, so it may choose."""
    flags: tuple[str, ...] = ()
    """Signs of a false result; see `tracenorm.flags.MEANINGS`."""
    trusted: bool = True
    """False if a flag had no remedy."""
    settings: dict[str, str | int | bool] = field(default_factory=dict)
    """What was chosen automatically: precision, chunk, draws, random."""
    extras: dict[str, Tensor] = field(default_factory=dict)


PER_IMAGE = ("images", "success", "distance", "clean_correct", "passes", "first_success_step", "score")
