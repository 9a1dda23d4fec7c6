"""Whether to believe a figure, in a word, and why not."""

from collections.abc import Iterator
from typing import NamedTuple

from tracenorm.flags import MEANINGS
from tracenorm.report.study import Score
from tracenorm.report.wording import UNTRUSTED, points
from tracenorm.results import Row

TRUSTED, NOT_CHECKED, OUTDATED = "trusted", "not checked", "outdated"
WORST_FIRST = (UNTRUSTED, NOT_CHECKED, OUTDATED, TRUSTED)
WHY_OUTDATED = "It was made by a weaker revision of the attack or of the checks; run it again."


class Trust(NamedTuple):
    word: str
    reasons: tuple[str, ...] = ()


def trust(score: Score) -> Trust:
    # A weak attack beside one that vouches for the worst case is no reason to doubt it.
    deciding = [row for row in score.sources if row.trusted == score.row.trusted]
    outdated = (WHY_OUTDATED,) if deciding and all(row.outdated for row in deciding) else ()
    if not score.row.trusted:
        strongest = min(deciding, key=lambda row: row.robust_accuracy, default=score.row)
        reasons = tuple(_faults(strongest)) or ("No trusted attack vouches for it; run attack=auto.",)
        return Trust(UNTRUSTED, reasons + outdated)
    if deciding and all("not_checked" in row.flags.split() for row in deciding):
        return Trust(NOT_CHECKED, (meaning("not_checked"), *outdated))
    return Trust(OUTDATED if outdated else TRUSTED, outdated)


def _faults(row: Row) -> Iterator[str]:
    for flag in row.flags.split():
        if flag == "weak_attack" and row.auto_gain:
            yield f"The attack is weak: Auto would take off about {points(row.auto_gain)} points. Run attack=auto."
        else:
            yield meaning(flag)


def meaning(flag: str) -> str:
    """A later release may have raised a flag that this one does not know."""
    return MEANINGS.get(flag, flag)
