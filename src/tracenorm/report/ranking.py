"""Which model is the most robust under a threat, and whether that is more than chance."""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

import numpy as np

from tracenorm.report.study import Checkpoint, Score
from tracenorm.report.trust import TRUSTED, trust
from tracenorm.report.wording import listed, p_value
from tracenorm.results import Row, paired_test
from tracenorm.results.statistics import fair_coin_cdf

LEVEL = 0.05


class Ranking(NamedTuple):
    sentence: str
    leader: Checkpoint | None = None  # only if it is trusted, and ahead of every other beyond chance


def rank(scores: Mapping[Checkpoint, Score]) -> Ranking:
    """Of two or more models under one threat.

    An attack only ever overstates robustness, so an untrusted figure can lose to another but cannot win.
    """
    first, *others = sorted(
        scores, key=lambda each: (robustness(scores[each].row), scores[each].row.trusted), reverse=True
    )
    best = scores[first]
    if robustness(best.row) <= 0:
        return Ranking("No model withstands it on any image.")
    word = trust(best.row).word
    if not best.row.trusted:
        return Ranking(f"No verdict: {first.name} scores highest, but its figure is {word}.")

    tests = {other: _chance(best, scores[other]) for other in others}
    tied = [other.name for other in others if robustness(scores[other].row) == robustness(best.row)]
    close = [other.name for other in others if not tests[other].beyond]
    evidence = max(tests.values(), key=lambda test: (not test.beyond, test.p or 0)).evidence
    caveat = "" if word == TRUSTED else f" The figure is {word}."
    if len({frozenset(row.attack for row in score.sources) for score in scores.values()}) > 1:
        caveat += " The models met different attacks."
    if tied:
        return Ranking(f"{listed([first.name, *tied])} tie for the lead.{caveat}")
    if close:
        return Ranking(f"{first.name} leads, but the gap to {listed(close)} may be chance ({evidence}).{caveat}")
    return Ranking(f"{first.name} is the most robust, beyond chance ({evidence}).{caveat}", first)


def robustness(row: Row) -> float:
    """The accuracy at a radius, or the median distance of a minimal-norm attack."""
    return row.robust_accuracy if row.eps is not None else row.median_distance or 0.0


class _Test(NamedTuple):
    beyond: bool
    p: float | None = None  # of a paired test

    @property
    def evidence(self) -> str:
        if self.p is None:
            return f"on other images; the intervals {'do not ' if self.beyond else ''}overlap"
        return f"p {p_value(self.p)}" if p_value(self.p).startswith("<") else f"p = {self.p:.2g}"


def _chance(ahead: Score, behind: Score) -> _Test:
    a, b = ahead.row, behind.row
    if (a.images, a.n) != (b.images, b.n):
        return _Test(a.ci_low > b.ci_high if a.eps is not None else (a.median_low or 0) > (b.median_high or inf))
    if a.eps is None:
        wins, losses, _, p = paired_test(a, b)
    else:
        p = mcnemar(*(counts := discordant(ahead.outcomes["robust"], behind.outcomes["robust"])))
        wins, losses = counts
    return _Test(wins > losses and p < LEVEL, p)


def discordant(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    """The number of images that only the first model gets right, and that only the second does."""
    return int((first & ~second).sum()), int((second & ~first).sum())


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value: were the models as good, each image they disagree on would be a fair coin."""
    return min(1.0, 2 * float(fair_coin_cdf(only_first + only_second)[min(only_first, only_second)]))
