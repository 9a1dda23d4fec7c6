"""`Auto`'s plan, as a table: who enters each stage, with which kind of search, and for how long."""

from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Literal

from tracenorm.attacks.loop.search import Search


@dataclass(frozen=True)
class Stage:
    family: Literal["true", "soft", "noise", "random"]
    """True gradients, soft gradients, soft gradients under input noise, or random search."""
    steps: int
    reach: tuple[float, float] = (inf, inf)
    """An image enters if its margin lacks at most this many times what it has gained; where its loss is concave, and
    where it is not. As a ratio, this does not depend on the scale of the logits."""
    targets: int = 0
    """A run for each of this many closest target classes that are within reach; 0 for the attack's own loss."""
    tries: int = 1
    start: Literal["centre", "corner", "best"] = "centre"
    sizes: tuple[float, float] = (2, 0.1)
    """The first and the last step, in radii."""
    exact: bool = False
    """Whether the model itself runs, since the gains are smaller than a fast copy's error."""


FIRST_STEPS = 8
SOFTEN = Stage("soft", 10, reach=(0.1, inf), sizes=(2, 0.2))
SCREEN_TARGETS = Stage("true", 1, reach=(5, -inf), targets=9)
RANK_TARGETS = Stage("soft", 4, reach=(0.8, 2), targets=9, sizes=(2, 0.5))
ASCEND = Stage("soft", 20, reach=(0.15, 0.5), targets=3)
RESTART = Stage("soft", 25, reach=(0.04, 0.15), targets=2, tries=3, start="corner", sizes=(1.5, 0.03))
ADD_NOISE = Stage("noise", 25, reach=(-inf, 0.2), targets=1, tries=2, start="corner", sizes=(1.5, 0.03))
REFINE = Stage("true", 40, reach=(0.02, 0.06), targets=1, start="best", sizes=(0.2, 0.005), exact=True)
FLIP = Stage("random", 600, reach=(0.003, 0.01), start="best")
"""Small windows around the best point, which can jump the kinks that a gradient stops at."""
RANDOM_SEARCH = Stage("random", 5000)

AVERAGE = Stage("true", 60, reach=(1, 1), start="best", sizes=(0.5, 0.05))
"""A random model's gradients are noisy, and only many steps average that out."""

AUDITS = (
    Stage("soft", 30, reach=(0.2, 0.5), targets=2, tries=4, start="corner", sizes=(1.5, 0.02)),
    Stage("noise", 30, reach=(0.2, 0.5), targets=2, tries=2, start="corner", sizes=(1.5, 0.02)),
    Stage("true", 30, reach=(0.2, 0.5), targets=2, tries=2, start="corner", sizes=(2, 0.02)),
    RANDOM_SEARCH,
)


def plan(search: Search, effort: float) -> list[Stage]:
    """What follows the first few true steps."""
    if not search.source.exists:
        return [] if search.model.traits.random else [RANDOM_SEARCH] * ceil(effort)
    # Only in Linf do the first steps reach the far corners of the ball, and show whether the loss is concave there.
    soften = SOFTEN if search.region.ball.name == "linf" else replace(SOFTEN, reach=(inf, inf))
    stages, rounds = [soften, SCREEN_TARGETS, RANK_TARGETS, ASCEND], ceil(effort) if effort >= 1 else 0
    if search.model.traits.random:  # Noise would also decide which proposals a random search keeps.
        return stages + [AVERAGE] * max(1, rounds)
    stages += [RESTART, ADD_NOISE, REFINE, FLIP] * rounds or [ADD_NOISE]
    return stages + [RANDOM_SEARCH] * ceil(effort) if search.judged and not search.gradients_are_sound else stages
