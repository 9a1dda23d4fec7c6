"""Whether a worst case can be trusted, given the rows that it is made of."""

from collections.abc import Sequence
from typing import Any

from tracenorm.flags import ABOUT_THE_ATTACK, ABOUT_THE_VERDICT, faults
from tracenorm.results.rows import OUTDATED, Row

ONE_STEP, SEVERAL_STEPS, STRONGEST = range(3)


def standing(members: Sequence[Row]) -> dict[str, Any]:
    """The columns of a worst case that say how far to believe it.

    It is at most each member's figure, so one trusted member vouches for it, unless a member that knows better objects.
    """
    ranked = sorted(members, key=lambda row: (-_strength(row), row.outdated, row.robust_accuracy))
    # A weaker attack with no radius was never compared with Auto at this one.
    ranked = [row for row in ranked if row.eps is not None or _strength(row) == STRONGEST or not row.trusted]
    vouchers = [row for row in ranked if row.trusted]
    upheld = [row for row in vouchers if not any(_objects(other, row) for other in members)]
    if upheld:
        deciding = [min(upheld, key=lambda row: row.outdated)]
    else:
        deciding = [row for row in ranked if _objects(row, vouchers[0])] if vouchers else ranked[:1]
        deciding += [row for row in ranked if not row.trusted and not _faults_only_itself(row)]
    flags = {flag for row in (*deciding, *vouchers) for flag in row.flags.split()}
    # Old rows are marked unless today's rows decide, and one of them is as strong as any.
    if deciding[0].outdated or ranked[0].outdated:
        flags.add(OUTDATED)
    audit = next((row for row in ranked if row.audited is not None and row.eps is not None), None)
    return {
        "trusted": bool(upheld),
        "flags": " ".join(sorted(flags)),
        "format": deciding[0].format,
        "auto_gain": _auto_gain(members),
        "audited": audit and audit.audited,
        "audit_broken": audit and audit.audit_broken,
    }


def _strength(row: Row) -> int:
    if row.is_made_by("auto", "min_norm") and row.arguments.get("effort", 1) >= 1:
        return STRONGEST
    return ONE_STEP if row.steps == 1 else SEVERAL_STEPS


def _faults_only_itself(row: Row) -> bool:
    found = faults(row.flags.split())
    return bool(found) and found <= ABOUT_THE_ATTACK


def _objects(row: Row, voucher: Row) -> bool:
    if row.trusted:
        return False
    if ABOUT_THE_VERDICT & set(row.flags.split()):
        return True
    as_strong, about_the_model = _strength(row) >= _strength(voucher), not _faults_only_itself(row)
    if voucher.outdated:  # It may pass only because it never met the check that the other row failed.
        return as_strong or (about_the_model and not row.outdated)
    return as_strong and about_the_model


def _auto_gain(members: Sequence[Row]) -> float | None:
    """Auto gains no more on the worst case than on any of its members, and nothing is left once it is one of them."""
    # The gain of an attack with no radius was measured at another one.
    gains = [(row, None if row.eps is None else row.auto_gain) for row in members]
    if any(_strength(row) == STRONGEST and gain is None and not row.outdated for row, gain in gains):
        return None
    return min((gain for _, gain in gains if gain is not None), default=None)
