"""The tables that set out the results as they are."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tracenorm.report.study import Checkpoint, Setting, grouped
from tracenorm.report.table import BLANK, Cell, Table, accuracy, figure
from tracenorm.report.transfer import Matrix
from tracenorm.report.wording import percent
from tracenorm.results import WORST_CASE, Row, balanced, load_examples, per_class

WIDTH = 9
"""Columns of figures in one table; the attacks at one radius are never parted."""
CLASSES_SHOWN = 20


def pages(checkpoints: Sequence[Checkpoint], merge: Callable[[Setting], Setting] = lambda s: s) -> list[list[Setting]]:
    """The checkpoints' settings, in tables that fit a page. A worst case over one attack would only repeat it."""
    settings = {merge(setting) for checkpoint in checkpoints for setting in checkpoint.scores}
    tables: list[list[Setting]] = []
    for ball in grouped(sorted(settings, key=lambda setting: setting.order), lambda setting: setting[:2]).values():
        ball = ball[:1] if len(ball) == 2 and ball[1].attack == WORST_CASE else ball
        if not tables or len(tables[-1]) + len(ball) > WIDTH:
            tables.append([])
        tables[-1] += ball
    return tables


def heads(settings: Iterable[Setting]) -> list[tuple[str, str]]:
    return [(setting.ball, setting.name) for setting in settings]


def extent(settings: Sequence[Setting]) -> str:
    return " to ".join(dict.fromkeys((settings[0].ball, settings[-1].ball)))


def accuracy_tables(checkpoints: Sequence[Checkpoint]) -> Iterator[Table]:
    for data, members in grouped(checkpoints, lambda checkpoint: checkpoint.data).items():
        for number, settings in enumerate(pages(members)):
            lines, sources = [], list[Row]()
            for checkpoint in members:
                if not (scores := {s: checkpoint.scores[s] for s in settings if s in checkpoint.scores}):
                    continue
                clean = checkpoint.clean
                line = [Cell(clean.model), Cell(clean.defense), Cell(checkpoint.path, f"{clean.n:,} images")]
                line.append(accuracy(clean.clean_accuracy, clean.n)._replace(source=clean))
                for setting in settings:
                    row = scores[setting].row if setting in scores else None
                    cell = accuracy(row.robust_accuracy, row.n, row.trusted) if row else BLANK
                    line.append(
                        cell._replace(strong=True) if setting.attack == WORST_CASE else cell._replace(source=row)
                    )
                lines.append(line)
                sources += [row for score in scores.values() for row in score.sources]
            columns = [("", "Clean"), *heads(settings)]
            title, labels = f"Accuracy (%), {data}: {extent(settings)}", ["Network", "Training", "Checkpoint"]
            yield Table(title, labels, columns, lines, sources, folded=number * len(members) > 20)


def norm_tables(checkpoints: Sequence[Checkpoint]) -> Iterator[Table]:
    for data, members in grouped(checkpoints, lambda checkpoint: checkpoint.data).items():
        lines, sources = [], []
        for checkpoint in members:
            for setting, score in checkpoint.attacks.items():
                if (row := score.row).mean_l2 is None or row.success_rate is None:
                    continue
                sizes = (
                    row.mean_l2,
                    row.mean_nuclear,
                    row.mean_linf,
                    row.mean_rank,
                    row.mean_pixels,
                    row.median_distance,
                )
                line = [Cell(checkpoint.name), Cell(setting.name), Cell(setting.ball)]
                line.append(figure(percent(row.success_rate, row.n), "", row.trusted)._replace(source=row))
                lines.append(line + [BLANK if x is None else figure(_size(x), "", row.trusted) for x in sizes])
                sources.append(row)
        means = [("Mean", name) for name in ("L2", "Nuclear", "Linf", "Rank", "Pixels changed")]
        columns = [("", "Fooled (%)"), *means, ("", "Median distance")]
        if lines:
            labels = ["Checkpoint", "Attack", "Threat"]
            yield Table(f"Perturbation norms, {data}", labels, columns, lines, sources, folded=len(lines) > 30)


def _size(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def class_tables(checkpoints: Sequence[Checkpoint]) -> Iterator[Table]:
    for checkpoint in checkpoints:
        clean = next(score for score in checkpoint.attacks.values() if score.row is checkpoint.clean)
        scores = checkpoint.worst | {
            setting: score for setting, score in checkpoint.scores.items() if setting.eps is None
        }
        verdicts = [(clean.outcomes["clean_correct"], True)]
        verdicts += [(score.outcomes["robust"], score.row.trusted) for score in scores.values()]
        labels, names = clean.outcomes["label"], load_examples(clean.row.outcomes).class_names
        classes, counts, _ = per_class(labels, verdicts[0][0])
        shares = [(per_class(labels, correct)[2], trusted) for correct, trusted in verdicts]
        many = len(classes) > CLASSES_SHOWN
        n = len(labels)
        lines = [[Cell("Mean over classes"), *(figure(percent(balanced(labels, c), n), "", t) for c, t in verdicts)]]
        for i in sorted(range(len(classes)), key=lambda i: sum(share[i] for share, _ in shares) if many else i):
            name = Cell(names[classes[i]] if classes[i] < len(names) else str(classes[i]), f"{counts[i]:,} images")
            lines.append([name, *(accuracy(share[i], int(counts[i]), trusted, True) for share, trusted in shares)])
        yield Table(
            f"Accuracy by class (%), {checkpoint.name}, {checkpoint.data}",
            ["Class"],
            [("", "Clean"), *heads(scores)],
            lines,
            checkpoint.rows,
            "The weakest classes come first." if many else "",
            folded=len(checkpoints) > 1,
            shown=CLASSES_SHOWN + 1,
        )


def transfer_table(matrix: Matrix, rows: Iterable[Row]) -> Table:
    lines = []
    for source, name in matrix.sources.items():
        found = (matrix.cells.get((source, target)) for target in matrix.targets)
        lines.append([Cell(name), *(accuracy(c.robust_accuracy, c.n, c.trusted, True) if c else BLANK for c in found)])
    made = {(cell.source, cell.attack, cell.norm, cell.eps) for cell in matrix.cells.values()}
    sources = [row for row in rows if (row.checkpoint, row.attack, row.norm, row.eps) in made]
    columns = [("Accuracy (%) of", name) for name in matrix.targets.values()]
    return Table(f"Transfer, {matrix.title}", ["Examples made for"], columns, lines, sources)
