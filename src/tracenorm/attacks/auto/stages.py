"""`Auto`'s plan, as tables: who enters each stage, with which family of search, and for how long."""

from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Literal, NamedTuple

from tracenorm.attacks.loop.annealed_step import hides_spikes
from tracenorm.attacks.loop.search import Search

NOBODY = -inf


@dataclass(frozen=True)
class Stage:
    name: str
    family: Literal["true", "soft", "random"]
    """True gradients, soft gradients, or random search."""
    steps: int
    reach: tuple[float, float] = (inf, inf)
    """An image enters if its margin lacks at most this many times what it has gained: one figure for a concave loss,
    and one for any other. As a ratio, it does not depend on the scale of the logits."""
    targets: int = 0
    """A run for each of this many closest target classes that are within reach; 0 for the attack's own loss."""
    tries: int = 1
    start: Literal["clean", "centre", "vertex", "best"] = "centre"
    sizes: tuple[float, float] = (2, 0.2)
    """The first and the last step, in radii."""
    momentum: float | None = None
    """By default, what suits the ball."""
    noise: float = 0
    """The deviation of the input noise under which the first gradients are taken, if the radius is no smaller."""


class Plan(NamedTuple):
    first: Stage
    """For every image. It also shows whose loss is concave."""
    once: tuple[Stage, ...]
    rounds: tuple[Stage, ...]
    """Once for each unit of effort."""
    audits: tuple[Stage, ...]

    @property
    def refine(self) -> tuple[Stage, ...]:
        return tuple(stage for stage in self.rounds if stage.start == "best" and stage.family == "true")


RANDOM_SEARCH = Stage("random search", "random", 5000)
AVERAGE = Stage("average", "true", 60, reach=(1, 1), start="best", sizes=(0.5, 0.05))
"""A random model's gradients are noisy, and only many steps average that out."""

LINF = Plan(
    first=Stage("first steps", "true", 8, start="clean", momentum=0),
    once=(
        Stage("soften", "soft", 10, reach=(0.1, inf)),
        Stage("screen targets", "true", 1, reach=(5, NOBODY), targets=9),
        Stage("rank targets", "soft", 4, reach=(0.8, 2), targets=9, sizes=(2, 0.5)),
        Stage("ascend", "soft", 20, reach=(0.15, 0.5), targets=3, sizes=(2, 0.1)),
    ),
    rounds=(
        Stage("restart", "soft", 25, reach=(0.04, 0.15), targets=2, tries=3, start="vertex", sizes=(1.5, 0.03)),
        Stage(
            "add noise",
            "soft",
            25,
            reach=(NOBODY, 0.2),
            targets=1,
            tries=2,
            start="vertex",
            sizes=(1.5, 0.03),
            noise=0.2,
        ),
        Stage("refine", "true", 60, reach=(0.02, 0.06), targets=1, start="best", sizes=(0.2, 0.002)),
        # Small windows around the best point can jump the kinks that a gradient stops at.
        Stage("flip", "random", 1200, reach=(0.003, 0.01), start="best"),
    ),
    audits=(
        Stage("audit", "soft", 30, reach=(0.2, 0.5), targets=2, tries=4, start="vertex", sizes=(1.5, 0.02)),
        Stage("audit", "soft", 30, reach=(0.2, 0.5), targets=2, tries=2, start="vertex", sizes=(1.5, 0.02), noise=0.2),
        Stage("audit", "true", 30, reach=(0.2, 0.5), targets=2, tries=2, start="vertex", sizes=(2, 0.02)),
        RANDOM_SEARCH,
    ),
)

# In Linf one step can cross the ball. Here a run must find the few pixels to spend the radius on. So it is longer and
# keeps larger steps, and a loss that has looked concave so far may yet hide a peak.
SPARSE_BALLS = Plan(
    first=Stage("first steps", "true", 8, start="clean", sizes=(2, 0.4)),
    once=(
        Stage("soften", "soft", 20),
        Stage("screen targets", "true", 1, reach=(5, NOBODY), targets=9),
        Stage("rank targets", "soft", 8, reach=(1, 4), targets=9, sizes=(2, 0.5)),
        Stage("ascend", "soft", 40, reach=(0.3, 1), targets=3),
    ),
    rounds=(
        Stage("restart", "soft", 50, reach=(0.06, 0.3), targets=2, tries=2, start="vertex"),
        Stage("add noise", "soft", 50, reach=(NOBODY, 0.4), targets=1, tries=2, start="vertex", noise=0.2),
        Stage("refine", "true", 50, reach=(0.1, 0.1), targets=1, start="best", sizes=(0.7, 0.02)),
    ),
    audits=(
        Stage("audit", "soft", 60, reach=(0.2, 1), targets=2, tries=3, start="vertex"),
        Stage("audit", "soft", 60, reach=(0.2, 1), targets=2, tries=2, start="vertex", noise=0.2),
        Stage("audit", "true", 60, reach=(0.2, 1), targets=2, tries=2, start="vertex", sizes=(2, 0.05)),
        RANDOM_SEARCH,
    ),
)


# No margin foretells the spikes that these balls hide. Only many true runs under strong noise find them.
_SCATTER = Stage("scatter", "true", 25, (0.1, 5), tries=3, start="vertex", sizes=(3, 0.2), momentum=0.7, noise=0.3)
OTHER_BALLS = SPARSE_BALLS._replace(
    once=(*SPARSE_BALLS.once[:-1], _SCATTER, SPARSE_BALLS.once[-1]),
    rounds=(
        replace(_SCATTER, steps=40, reach=(0.1, 0.8), targets=2, tries=4),
        replace(_SCATTER, steps=80, reach=(0.04, 0.3), targets=2, tries=6),
        *SPARSE_BALLS.rounds,
    ),
)


def plan_for(search: Search) -> Plan:
    ball = search.region.ball
    return LINF if ball.name == "linf" else OTHER_BALLS if hides_spikes(ball) else SPARSE_BALLS


def later_stages(search: Search, effort: float) -> tuple[Stage, ...]:
    """What follows the first steps."""
    plan, rounds = plan_for(search), ceil(effort)
    if search.model.traits.random:  # Noise would decide which proposals a random search keeps.
        noiseless = tuple(stage for stage in plan.once if not stage.noise)  # Its gradients are noisy already.
        return noiseless + (AVERAGE,) * rounds if search.source.exists else ()
    if not search.source.exists:
        return (RANDOM_SEARCH,) * rounds
    needs_random_search = search.judged and not search.gradients_are_sound
    return plan.once + plan.rounds * rounds + (RANDOM_SEARCH,) * rounds * needs_random_search
