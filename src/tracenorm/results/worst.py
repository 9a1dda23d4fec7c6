"""The worst case per image over all the attacks that share a threat model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracenorm.results.outcomes import Outcomes, load_outcomes
from tracenorm.results.rows import Row
from tracenorm.results.statistics import summarise
from tracenorm.results.trust import standing

WORST_CASE = "worst case"


class WorstCase(NamedTuple):
    row: Row  # its `attack` is WORST_CASE, and it has no outcomes file
    outcomes: Outcomes  # index, label, clean_correct, success, robust and passes
    members: Sequence[Row]


def worst_cases(rows: Iterable[Row]) -> list[WorstCase]:
    """One worst case for each model, set of images, threat model and radius; it may be over a single attack."""
    groups = defaultdict(list)
    for row in rows:
        groups[(row.checkpoint, row.weights, row.images, row.threat or row.norm), row.eps].append(row)
    # A minimal-norm attack with no radius has a verdict for every radius, unless the model is random.
    return [
        _worst_case([*members, *(row for row in groups.get((threat, None), ()) if not row.random)], eps)
        for (threat, eps), members in groups.items()
        if eps is not None
    ]


def _within(row: Row, eps: float) -> Outcomes:
    outcomes = load_outcomes(row.outcomes)
    if row.eps is None:
        near = outcomes["distance"] <= eps
        outcomes["success"] &= near
        outcomes["robust"] = np.where(near, outcomes["robust"], outcomes["clean_correct"])
    return outcomes


def _worst_case(members: Sequence[Row], eps: float) -> WorstCase:
    each = [_within(row, eps) for row in members]
    success, robust, score, passes = (
        np.stack([outcomes[name] for outcomes in each]) for name in ("success", "robust", "score", "passes")
    )
    outcomes = {name: each[0][name] for name in ("index", "label", "clean_correct")} | {"passes": passes.sum(0)}
    if any(row.random for row in members):
        # Any of twenty unlucky draws would "fool" most images, so one attack is chosen per image, blind to its verdict.
        chosen = np.nan_to_num(score, nan=-np.inf).argmax(0), np.arange(score.shape[1])
        outcomes |= {"success": success[chosen], "robust": robust[chosen]}
    else:
        outcomes |= {"success": success.any(0), "robust": robust.all(0)}
    row = replace(
        members[0],
        **summarise(outcomes) | standing(members),
        attack=WORST_CASE,
        algorithm="",
        steps=None,
        start="",
        draws=None,
        seconds=sum(row.seconds for row in members),
        settings="{}",
        outcomes="",
    )
    return WorstCase(row, outcomes, members)
