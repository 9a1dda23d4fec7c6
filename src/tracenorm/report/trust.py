"""Whether to believe a figure, in a word, and why not."""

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
    if row.auto_gain:
        return Trust(TRUSTED, (f"Auto would take off about {points(row.auto_gain)} of these points.",))
    # Where no image stands, the figure is exact and needs no check.
    return Trust(TRUSTED, (FEW_SURVIVORS,) if "few_survivors" in flags and row.robust_accuracy else ())


def _reason(flag: str, row: Row) -> str:
    if flag == "weak_attack" and row.auto_gain:
        return f"The attack is weak: Auto would take off about {points(row.auto_gain)} points; use Auto."
    return meaning(flag)


def found(row: Row) -> list[str]:
    """The row's flags, and whether it is outdated."""
    return list(dict.fromkeys([*row.flags.split(), *[OUTDATED] * row.outdated]))


def meaning(flag: str) -> str:
    """A later release may have raised a flag that this one does not know."""
    return _MEANINGS.get(flag, flag)
