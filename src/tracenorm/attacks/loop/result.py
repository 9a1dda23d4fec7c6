"""What an attack returns."""

from dataclasses import dataclass, field

from torch import Tensor

from tracenorm.flags import is_trusted


@dataclass(frozen=True, repr=False)
class Result:
    """What an attack returns. Every tensor has one entry for each image."""

    images: Tensor
    """Inside the ball and inside [0, 1]."""
    success: Tensor
    """The caller's own model misclassifies the image (targeted: predicts the target)."""
    distance: Tensor
    """In the attack's own norm; infinite where a minimal-norm attack failed."""
    clean_correct: Tensor
    """The model classifies the clean image correctly."""
    passes: Tensor
    """Forward and backward passes of the model, each counted as one."""
    first_success_step: Tensor
    """0 if the clean image meets the goal, and -1 for a failure."""
    score: Tensor
    """Higher is stronger. For a random model it comes from other draws than the verdict, so it may choose."""
    robust: Tensor
    """The image keeps its label under the attack."""
    flags: tuple[str, ...] = ()
    """Signs of a false result; see `tracenorm.flags.MEANINGS`."""
    settings: dict[str, str | int | bool] = field(default_factory=dict)
    """What was chosen automatically: precision, chunk, draws, random."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """Further outcomes that only some attacks have."""
    auto_gain: float | None = None
    """After `diagnose`, about what share of the images `Auto` would fool besides."""

    @property
    def trusted(self) -> bool:
        """False if a flag had no remedy. A call checks the model; `diagnose` also checks the attack's strength."""
        return is_trusted(self.flags)

    @property
    def robust_accuracy(self) -> float:
        """The share of the images that are `robust`."""
        return float(self.robust.cpu().double().mean())

    def __repr__(self) -> str:
        clean, passes = (float(values.cpu().double().mean()) for values in (self.clean_correct, self.passes))
        gain = "" if self.auto_gain is None else f"; Auto would take off about {100 * self.auto_gain:.0f} points"
        return (
            f"Result of {len(self.success)} images, with {passes:.0f} passes each\n"
            f"  accuracy: {clean:.2%} clean, {self.robust_accuracy:.2%} under attack{gain}\n"
            f"  {'trusted' if self.trusted else 'UNTRUSTED'}; flags: {', '.join(self.flags) or 'none'}"
        )
