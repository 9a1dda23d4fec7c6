"""Whether a difference is more than chance: the spread over seeds, and a paired test of two checkpoints."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, product
from math import exp, lgamma, log
from operator import attrgetter
from pathlib import PurePath
from statistics import fmean, stdev

import numpy as np

from tracenorm.errors import InputError
from tracenorm.report.study import Checkpoint, Setting, grouped
from tracenorm.report.table import BLANK, Cell, Table, accuracy, figure
from tracenorm.report.tables import extent, heads, pages
from tracenorm.report.wording import UNTRUSTED, percent
from tracenorm.results import WORST_CASE, Row, load_outcomes


def seed_tables(checkpoints: Sequence[Checkpoint]) -> Iterator[Table]:
    for data, members in grouped(checkpoints, lambda checkpoint: checkpoint.data).items():
        families = list(_families(members))
        for number, settings in enumerate(pages([each for family in families for each in family], _seedless)):
            lines = []
            for family in families:
                first, every = family[0].clean, [row for checkpoint in family for row in checkpoint.rows]
                line = [Cell(first.model), Cell(first.defense), Cell(", ".join(each.path for each in family))]
                # Attacks on one model are not independent trainings, so several models count once each.
                run = attrgetter("weights" if len({row.weights for row in every}) > 1 else "seed")
                plain = [row for each in family for row in each.rows if row.norm == each.clean.norm]
                line.append(_spread(grouped(plain, run).values(), clean=True))
                for setting in settings:
                    rows = [score.row for c in family for s, score in c.scores.items() if _seedless(s) == setting]
                    line.append(_spread(grouped(rows, run).values())._replace(strong=setting.attack == WORST_CASE))
                lines.append(line)
            sources = [row for family in families for checkpoint in family for row in checkpoint.rows]
            labels, columns = ["Network", "Training", "Checkpoints"], [("", "Clean"), *heads(settings)]
            title = f"Accuracy over seeds (%), {data}: {extent(settings)}"
            yield Table(title, labels, columns, lines, sources, folded=number > 2)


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
    return figure(percent(fmean(values), rows[0].n), deviation, clean or all(row.trusted for row in rows))


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value: were the models as good, each image they disagree on would be a fair coin."""
    n, fewer = only_first + only_second, min(only_first, only_second)
    tail = sum(exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) - n * log(2)) for k in range(fewer + 1))
    return min(1.0, 2 * tail)


def paired_tables(checkpoints: Sequence[Checkpoint], names: Sequence[str] = ()) -> Iterator[Table]:
    """The two checkpoints named, or else the first two that met the same attack on the same images."""
    candidates = product(*(_find(checkpoints, name) for name in names)) if names else combinations(checkpoints, 2)
    for a, b in candidates:
        if a is not b and a.clean.images == b.clean.images and (names or a.attacks.keys() & b.attacks.keys()):
            yield _paired(a, b)
            return
    if names:
        raise InputError(f"{' and '.join(names)} are not two checkpoints on the same images; attack both in one run.")


def _find(checkpoints: Sequence[Checkpoint], name: str) -> list[Checkpoint]:
    found = [each for each in checkpoints if name in (each.clean.checkpoint, each.path, each.name)]
    found = found or [each for each in checkpoints if f"/{PurePath(name).as_posix()}/" in f"/{each.clean.checkpoint}/"]
    if len({each.clean.checkpoint for each in found}) != 1:
        known = ", ".join(each.path for each in (found or checkpoints)[:8])
        raise InputError(
            f"{name} names {'several checkpoints' if found else 'no checkpoint'}; use one such as {known}."
        )
    return found


def _paired(a: Checkpoint, b: Checkpoint) -> Table:
    clean_a, clean_b = (load_outcomes(each.clean.outcomes)["clean_correct"] for each in (a, b))
    lines = [[Cell("none"), Cell("clean"), *_test(clean_a, clean_b)]]
    for setting in (setting for setting in a.scores if setting in b.scores):
        first, second = a.scores[setting], b.scores[setting]
        if setting.attack == WORST_CASE:
            # A worst case over more attacks is a harder test, and one over a single attack only repeats it.
            ours, theirs = ({s for s in each.attacks if s[:2] == setting[:2]} for each in (a, b))
            if ours != theirs or len(ours) == 1:
                continue
        cells = _test(first.outcomes["robust"], second.outcomes["robust"], first.row.trusted, second.row.trusted)
        lines.append([Cell(setting.ball), Cell(setting.name, strong=setting.attack == WORST_CASE), *cells])
    columns = [("Accuracy (%)", head) for head in ("A", "B", "A \N{MINUS SIGN} B")]
    columns += [("Images correct", "only A"), ("Images correct", "only B"), ("", "p")]
    title = f"A: {a.name} against B: {b.name}, {a.data}"
    return Table(title, ["Threat", "Attack"], columns, lines, [*a.rows, *b.rows], folded=len(lines) > 30)


def _test(a: np.ndarray, b: np.ndarray, trust_a: bool = True, trust_b: bool = True) -> list[Cell]:
    n, only_a, only_b = len(a), int((a & ~b).sum()), int((b & ~a).sum())
    cells = [accuracy(float(a.mean()), n, trust_a), accuracy(float(b.mean()), n, trust_b)]
    if not (trust_a and trust_b):
        return [*cells, BLANK, BLANK, BLANK, Cell(UNTRUSTED, trusted=False)]
    p = mcnemar(only_a, only_b)
    difference = percent((only_a - only_b) / n, n).replace("-", "\N{MINUS SIGN}")
    verdict = Cell("< 0.0001" if p < 1e-4 else f"{p:.4f}", strong=p < 0.05)
    return [*cells, Cell(difference), Cell(f"{only_a:,}"), Cell(f"{only_b:,}"), verdict]
