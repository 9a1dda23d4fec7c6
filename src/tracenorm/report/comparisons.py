"""Whether a difference is more than chance: the spread over seeds, and a paired test of two checkpoints."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, product
from operator import attrgetter
from pathlib import PurePath
from statistics import fmean, stdev

import numpy as np

from tracenorm.errors import InputError
from tracenorm.report.ranking import LEVEL, discordant, mcnemar
from tracenorm.report.study import Checkpoint, Setting, find, grouped
from tracenorm.report.summary import Summary
from tracenorm.report.table import BLANK, Cell, Table, accuracy, figure
from tracenorm.report.tables import CLEAN, score_cell
from tracenorm.report.wording import UNTRUSTED, p_value, percent
from tracenorm.results import WORST_CASE, Row, load_outcomes, paired_test

WIDTH = 9
"""Columns of figures in a table over seeds; the attacks at one radius are never parted."""
_NO_TEST = [BLANK, BLANK, BLANK, Cell(UNTRUSTED, trusted=False)]


def seed_tables(summary: Summary) -> Iterator[Table]:
    families = list(_families(summary.checkpoints))
    for number, settings in enumerate(_pages([each for family in families for each in family])):
        lines = []
        for family in families:
            first, every = family[0].clean, [row for checkpoint in family for row in checkpoint.rows]
            line = [Cell(", ".join(each.name for each in family))]
            # Attacks on one model are not independent trainings, so several models count once each.
            run = attrgetter("weights" if len({row.weights for row in every}) > 1 else "seed")
            line.append(_spread(grouped([row for row in every if row.norm == first.norm], run).values(), clean=True))
            for setting in settings:
                rows = [score.row for c in family for s, score in c.scores.items() if _seedless(s) == setting]
                line.append(_spread(grouped(rows, run).values())._replace(strong=setting.attack == WORST_CASE))
            lines.append(line)
        sources = [row for family in families for checkpoint in family for row in checkpoint.rows]
        columns = [CLEAN, *((setting.threat.label, setting.name) for setting in settings)]
        extent = " to ".join(dict.fromkeys((settings[0].threat.label, settings[-1].threat.label)))
        title = f"Accuracy over seeds (%), {summary.data}: {extent}"
        yield Table(title, ["Models"], columns, lines, sources, folded=number > 2).tidy()


def _pages(checkpoints: Sequence[Checkpoint]) -> list[list[Setting]]:
    """The checkpoints' settings, in tables that fit a page. A worst case over one attack would only repeat it."""
    settings = sorted({_seedless(s) for checkpoint in checkpoints for s in checkpoint.scores}, key=attrgetter("order"))
    tables: list[list[Setting]] = []
    for peers in grouped(settings, attrgetter("threat")).values():
        peers = peers[:1] if len(peers) == 2 and peers[1].attack == WORST_CASE else peers
        if not tables or len(tables[-1]) + len(peers) > WIDTH:
            tables.append([])
        tables[-1] += peers
    return tables


def _seedless(setting: Setting) -> Setting:
    return setting._replace(variant=tuple(each for each in setting.variant if not each.startswith("seed=")))


def _families(checkpoints: Sequence[Checkpoint]) -> Iterator[list[Checkpoint]]:
    """Checkpoints that differ in their training seed alone; or else one that was attacked with several seeds."""

    def recipe(checkpoint: Checkpoint) -> tuple[object, ...]:
        row = checkpoint.clean
        return row.model, row.defense, row.n, PurePath(row.checkpoint).name == "last.ckpt"

    for alike in grouped(checkpoints, recipe).values():
        seeds = {checkpoint.clean.train_seed for checkpoint in alike}
        # Two models with one seed were trained in different ways, which a mean must not mix.
        if None not in seeds and len(seeds) == len({checkpoint.clean.weights for checkpoint in alike}) > 1:
            yield alike
        else:
            for same in grouped(
                alike, lambda checkpoint: (checkpoint.clean.checkpoint, checkpoint.clean.weights)
            ).values():
                if len({row.seed for checkpoint in same for row in checkpoint.rows}) > 1:
                    yield same


def _spread(runs: Collection[Sequence[Row]], clean: bool = False) -> Cell:
    if len(runs) < 2:
        return BLANK
    values = [fmean(row.clean_accuracy if clean else row.robust_accuracy for row in run) for run in runs]
    rows = [row for run in runs for row in run]
    deviation = f"± {percent(stdev(values), rows[0].n)} ({len(values)})"
    return figure(percent(fmean(values), rows[0].n), clean or all(row.trusted for row in rows), detail=deviation)


def paired_tables(summaries: Sequence[Summary], names: Sequence[str] = ()) -> list[Table]:
    """The two checkpoints named, or else the first two that met the same attack on the same images."""
    homes = {checkpoint: summary for summary in summaries for checkpoint in summary.checkpoints}
    candidates = product(*(find(list(homes), name) for name in names)) if names else combinations(homes, 2)
    for a, b in candidates:
        if a is not b and a.clean.images == b.clean.images and (names or a.attacks.keys() & b.attacks.keys()):
            return [_accuracies(a, b), *_distances(homes[a], a, b)]
    if names:
        raise InputError(f"{' and '.join(names)} are not two checkpoints on the same images; attack both in one run.")
    return []


def _accuracies(a: Checkpoint, b: Checkpoint) -> Table:
    clean_a, clean_b = (load_outcomes(each.clean.outcomes)["clean_correct"] for each in (a, b))
    lines = [[Cell("none"), Cell("clean"), *_test(clean_a, clean_b)]]
    for setting in (setting for setting in a.scores if setting in b.scores and setting.threat.eps is not None):
        first, second = a.scores[setting], b.scores[setting]
        if setting.attack == WORST_CASE:
            # A worst case over more attacks is a harder test, and one over a single attack only repeats it.
            ours = {s for s, score in a.attacks.items() if score.row in first.sources}
            theirs = {s for s, score in b.attacks.items() if score.row in second.sources}
            if ours != theirs or len(ours) == 1:
                continue
        cells = _test(first.outcomes["robust"], second.outcomes["robust"], first.row.trusted, second.row.trusted)
        lines.append([Cell(setting.threat.label), Cell(setting.name, strong=setting.attack == WORST_CASE), *cells])
    columns = [("Accuracy (%)", head) for head in ("A", "B", "A \N{MINUS SIGN} B")]
    columns += [("Images correct", "only A"), ("Images correct", "only B")]
    return _paired("Accuracy", a, b, columns, lines)


def _test(a: np.ndarray, b: np.ndarray, trust_a: bool = True, trust_b: bool = True) -> list[Cell]:
    n, (only_a, only_b) = len(a), discordant(a, b)
    cells = [accuracy(float(a.mean()), n, trust_a), accuracy(float(b.mean()), n, trust_b)]
    if not (trust_a and trust_b):
        return cells + _NO_TEST
    difference = percent((only_a - only_b) / n, n).replace("-", "\N{MINUS SIGN}")
    return [*cells, Cell(difference), Cell(f"{only_a:,}"), Cell(f"{only_b:,}"), _p_cell(mcnemar(only_a, only_b))]


def _distances(summary: Summary, a: Checkpoint, b: Checkpoint) -> Iterator[Table]:
    lines = []
    for setting in (setting for setting in a.scores if setting in b.scores and setting.threat.eps is None):
        first, second = a.scores[setting], b.scores[setting]
        line = [
            Cell(setting.threat.symbol),
            Cell(setting.name),
            score_cell(summary, first),
            score_cell(summary, second),
        ]
        if first.row.trusted and second.row.trusted:
            *counts, p = paired_test(first.row, second.row)
            lines.append([*line, *(Cell(f"{count:,}") for count in counts), _p_cell(p)])
        else:
            lines.append(line + _NO_TEST)
    columns = [("Median distance", "A"), ("Median distance", "B")]
    columns += [("Images further away for", head) for head in ("A", "B", "neither")]
    if lines:
        yield _paired("Distances", a, b, columns, lines)


def _paired(what: str, a: Checkpoint, b: Checkpoint, columns: list[tuple[str, str]], lines: list[list[Cell]]) -> Table:
    title, sources = f"{what} of A: {a.name} against B: {b.name}, {a.data}", [*a.rows, *b.rows]
    return Table(title, ["Threat", "Attack"], [*columns, ("", "p")], lines, sources, folded=len(lines) > 30).tidy()


def _p_cell(p: float) -> Cell:
    return Cell(p_value(p), strong=p < LEVEL)
