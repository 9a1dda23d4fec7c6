"""Whether to believe a figure, in a word, and why not."""

from collections.abc import Iterator
from typing import NamedTuple

from tracenorm.flags import MEANINGS, faults
from tracenorm.report.wording import UNTRUSTED, points
from tracenorm.results import Row
from tracenorm.results.rows import OUTDATED

TRUSTED, NOT_CHECKED = "trusted", "not checked"
WORST_FIRST = (UNTRUSTED, NOT_CHECKED, OUTDATED, TRUSTED)
FEW_SURVIVORS = MEANINGS["few_survivors"]
_MEANINGS = MEANINGS | {OUTDATED: "A weaker revision of the attack or of the checks made it; run it again."}


class Trust(NamedTuple):
    word: str
    reasons: tuple[str, ...] = ()


def trust(row: Row) -> Trust:
    flags = found(row)
    doubts = sorted(faults(flags) - {OUTDATED})
    old = (meaning(OUTDATED),) if OUTDATED in flags else ()
    if not row.trusted:
        reasons = tuple(_reason(flag, row) for flag in doubts) or ("No trusted attack vouches for it; use Auto.",)
        return Trust(NOT_CHECKED if doubts == ["not_checked"] else UNTRUSTED, reasons + old)
    if old:
        return Trust(OUTDATED, old)
    return Trust(TRUSTED, tuple(_remarks(row)))


def _remarks(row: Row) -> Iterator[str]:
    if row.auto_gain:
        yield f"{_gain(row, row.auto_gain)}."
    # Where no image stands, the figure is exact and needs no check.
    elif "few_survivors" in found(row) and row.robust_accuracy:
        yield FEW_SURVIVORS
    if row.eps is None and row.success_rate is not None and row.success_rate < 1:
        yield f"{points(1 - row.success_rate)}% of the correct images were never fooled, and count as infinitely far."


def _reason(flag: str, row: Row) -> str:
    if flag == "weak_attack" and row.auto_gain:
        return f"The attack is weak: {_gain(row, row.auto_gain)}; use Auto."
    return meaning(flag)


def _gain(row: Row, share: float) -> str:
    if row.eps is None:
        return f"Auto would take about {points(share)} points off the accuracy at the median distance"
    return f"Auto would take off about {points(share)} points"


def found(row: Row) -> list[str]:
    """The row's flags, and whether it is outdated."""
    return list(dict.fromkeys([*row.flags.split(), *[OUTDATED] * row.outdated]))


def meaning(flag: str) -> str:
    """A later release may have raised a flag that this one does not know."""
    return _MEANINGS.get(flag, flag)
