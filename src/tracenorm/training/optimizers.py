"""The optimiser and its learning-rate schedule, from primitives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import nn, optim

from tracenorm.errors import InputError, non_negative

OPTIMIZERS = {"adam": optim.Adam, "adamw": optim.AdamW, "sgd": optim.SGD}

# The share of the peak learning rate, given the share of training that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "triangle": lambda done: max(min(done / 0.2, (1 - done) / 0.8), 0),
    "steps": lambda done: 0.1 ** ((done >= 0.5) + (done >= 0.75)),
    "constant": lambda done: 1.0,
}


@dataclass(frozen=True)
class Optimization:
    """An optimiser, and the course of its learning rate.

    Args:
        name: "adam", "adamw" or "sgd".
        lr: The peak of the schedule.
        momentum: SGD's momentum.
        weight_decay: It is passed to the optimiser.
        schedule: "triangle" peaks at 20% of the run and ends at zero. "steps" divides by 10 at 50% and at 75%, and
            "constant" keeps the rate.
    """

    name: str = "adam"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: str = "triangle"

    def __post_init__(self) -> None:
        for key, choices in (("name", OPTIMIZERS), ("schedule", SCHEDULES)):
            if getattr(self, key) not in choices:
                raise InputError(f"optimizer.{key}={getattr(self, key)} is unknown; choose {', '.join(choices)}.")
        for key in ("lr", "momentum", "weight_decay"):
            object.__setattr__(self, key, non_negative(f"optimizer.{key}", getattr(self, key)))

    def build(self, weights: Iterable[nn.Parameter], steps: float, fused: bool) -> optim.lr_scheduler.LambdaLR:
        """A scheduler to step `steps` times, which holds the optimiser as `.optimizer`."""
        momentum = {"momentum": self.momentum} if self.name == "sgd" else {}
        optimizer = OPTIMIZERS[self.name](weights, lr=self.lr, weight_decay=self.weight_decay, fused=fused, **momentum)
        # The middle of each step, so that neither the first nor the last has a rate of zero.
        return optim.lr_scheduler.LambdaLR(optimizer, lambda step: SCHEDULES[self.schedule]((step + 0.5) / steps))
