"""`Auto` beside AutoAttack in Linf, on third-party models and on three that are trained here."""

from collections.abc import Iterator
from statistics import geometric_mean

import tracenorm as tn
from benchmarks import autoattack_cache
from benchmarks.inputs import HELD_OUT, TUNED_ON, UNSEEN, Victim
from benchmarks.timing import OURS, race

IMAGES = 300
FEWER = {"binarised_input": 100}
"""AutoAttack needs a quarter of an hour for 300 images of this model."""


def against_autoattack() -> Iterator[list[object]]:
    yield [
        *("Model", "Group", "Clean", "`Auto` leaves", "AutoAttack leaves", "Only AutoAttack breaks", "Passes"),
        *("Ours, s", "AutoAttack, s", "Ratio"),
    ]
    groups = {"tuned on": TUNED_ON, "held out": HELD_OUT, "unseen": UNSEEN}
    for group, members in groups.items():
        if not members:  # There is no reference folder.
            continue
        rows = []
        for victim in members:
            rows.append(_figures(victim))
            *counts, passes, ours, theirs = rows[-1]
            yield [victim.name, group, *counts, f"{passes:.0f}", f"{ours:.1f}", f"{theirs:.0f}", f"{theirs / ours:.0f}"]
        sums = [sum(row[column] for row in rows) for column in range(4)]
        ratio = geometric_mean(row[-1] / row[-2] for row in rows)
        yield ["**Sum; geometric mean**", group, *(f"**{total}**" for total in sums), "", "", "", f"**{ratio:.0f}**"]


def _figures(victim: Victim) -> tuple[int, int, int, int, float, float, float]:
    count = FEWER.get(victim.name, IMAGES)
    survived, seconds = autoattack_cache.outcomes(victim, "linf", count, batch=count)
    model, batch, results = victim.model(), victim.images(count), []
    ours = race({OURS: lambda: tn.Auto(victim.linf)(model, *batch)}, lambda result: results.append(result) or {})[OURS]
    correct, robust = (flags.numpy(force=True) for flags in (results[0].clean_correct, results[0].robust))
    counts = (int(flags.sum()) for flags in (correct, robust, survived, robust & ~survived))
    return *counts, float(results[0].passes.float().mean()), ours.seconds, seconds
