"""The worst case per image over all the attacks that share a threat model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracenorm.results.outcomes import Outcomes, load_outcomes
from tracenorm.results.rows import Row
from tracenorm.results.statistics import summarise

WORST_CASE = "worst case"


class WorstCase(NamedTuple):
    row: Row  # its `attack` is WORST_CASE, and it has no outcomes file
    outcomes: Outcomes  # index, label, clean_correct, success, robust and passes
    members: Sequence[Row]


def worst_cases(rows: Iterable[Row]) -> list[WorstCase]:
    """One worst case for each model, set of images, threat model and radius; it may be over a single attack."""
    groups = defaultdict(list)
    for row in rows:
        if row.eps is not None:
            groups[row.checkpoint, row.weights, row.images, row.threat or row.norm, row.eps].append(row)
    return [_worst_case(members) for members in groups.values()]


def _worst_case(members: Sequence[Row]) -> WorstCase:
    each = [load_outcomes(row.outcomes) for row in members]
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
    flags = {flag for row in members for flag in row.flags.split()}
    remedied = {flag for row in members if row.trusted for flag in row.flags.split()}
    row = replace(
        members[0],
        **summarise(outcomes),
        attack=WORST_CASE,
        steps=None,
        start="",
        draws=None,
        seconds=sum(row.seconds for row in members),
        flags=" ".join(sorted(flags)),
        # An attack that met the same trouble and overcame it vouches for those that did not.
        trusted=flags <= remedied and any(row.trusted for row in members),
        settings="{}",
        outcomes="",
    )
    return WorstCase(row, outcomes, members)
