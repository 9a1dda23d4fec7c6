"""Results on the screen."""

import json
from collections.abc import Iterator, Sequence
from io import StringIO
from operator import attrgetter

from rich import box
from rich.console import Console
from rich.table import Table

from tracenorm.flags import MEANINGS
from tracenorm.report.transfer import Matrix, matrices
from tracenorm.report.wording import radius, short_paths
from tracenorm.results import Row, TransferRow, WorstCase, per_class, worst_cases
from tracenorm.results.outcomes import load_class_names

SHOWN_CLASSES = 12


def as_text(rows: Sequence[Row], transfer: Sequence[TransferRow] = ()) -> str:
    """What the command prints."""
    cases = worst_cases(rows)
    names = short_paths([row.checkpoint for row in rows] + [line.target for line in transfer])
    # Names stay text, and a narrow screen wraps a line rather than cutting a figure short.
    console = Console(file=(text := StringIO()), markup=False, emoji=False, highlight=False, width=1000)
    for table in (
        *_class_tables(rows, cases),
        *map(_transfer_table, matrices(transfer)),
        _main_table(rows, cases, names),
    ):
        console.print(table)
    return text.getvalue() + "\n".join(_notes(rows))


def _main_table(rows: Sequence[Row], cases: Sequence[WorstCase], names: dict[str, str]) -> Table:
    several = len({(row.checkpoint, row.weights) for row in rows}) > 1
    lines = [
        {
            "checkpoint": names[row.checkpoint] if several else "",
            "defense": row.defense if several else "",
            "attack": row.attack,
            "norm": row.threat or row.norm,
            "eps": radius(row.eps),
            "steps": str(row.steps or ""),
            "settings": _distinction(row, rows),
            "n": str(row.n),
            "clean": _percent(row.clean_accuracy),
            "robust": _percent(row.robust_accuracy, row.trusted),
            "95% interval": f"{_percent(row.ci_low)}-{_percent(row.ci_high)}" if row.trusted else "",
            "balanced": _percent(row.balanced_robust_accuracy, row.trusted),
            "success": _percent(row.success_rate, row.trusted) if _shows_success(row) else "",
            "8-bit": _percent(row.saved_success_rate, row.trusted),
            "strict": _percent(row.strict_success_rate, row.trusted),
            "median": _size(row.median_distance, row.trusted),
            "L2": _size(row.mean_l2),
            "nuclear": _size(row.mean_nuclear),
            "time": f"{row.seconds:.1f}s",
            "found": row.flags,
        }
        for row in (*rows, *(case.row for case in cases))
    ]
    columns = [column for column in lines[0] if any(line[column] for line in lines)]
    title = "Accuracy in %" if several else f"{rows[0].checkpoint} on {rows[0].data}: accuracy in %"
    table = _table(title, columns, ("checkpoint", "defense", "attack", "norm", "settings", "found"))
    for number, line in enumerate(lines, 1):
        style = "bold" if number > len(rows) else None
        table.add_row(*(line[column] for column in columns), style=style, end_section=number == len(rows))
    return table


def _distinction(row: Row, rows: Sequence[Row]) -> str:
    """The settings that tell apart the rows of a sweep which would otherwise look alike."""
    visible = attrgetter("checkpoint", "attack", "threat", "eps", "steps", "n")
    twins = [json.loads(other.settings) for other in rows if visible(other) == visible(row)]
    own = json.loads(row.settings)
    return " ".join(f"{key}={value}" for key, value in own.items() if any(twin.get(key) != value for twin in twins))


def _class_tables(rows: Sequence[Row], cases: Sequence[WorstCase]) -> Iterator[Table]:
    """For one model on a few classes. classes.csv has every case."""
    if not cases or len({(row.checkpoint, row.weights, row.images) for row in rows}) > 1:
        return
    first, names = cases[0], load_class_names(rows[0].outcomes)
    classes, _, clean = per_class(first.outcomes["label"], first.outcomes["clean_correct"])
    if len(classes) <= SHOWN_CLASSES:
        header = [names[label][:10] if names else str(label) for label in classes]
        table = _table("Accuracy by class in %, clean and in the worst case", ["", *header, "mean"], [""])
        table.add_row("clean", *(f"{100 * value:.1f}" for value in (*clean, clean.mean())))
        for row, outcomes, _ in cases:
            robust = per_class(outcomes["label"], outcomes["robust"])[2]
            cells = (_marked(f"{100 * value:.1f}", row.trusted) for value in (*robust, robust.mean()))
            table.add_row(f"{row.norm} {radius(row.eps)}", *cells)
        yield table


def _transfer_table(matrix: Matrix) -> Table:
    corner, title = "source \\ target", matrix.title.replace(", ε =", "")  # A console may be ASCII.
    table = _table(f"Fooling rate in %: {title}", [corner, *matrix.targets.values()], [corner])
    for source, name in matrix.sources.items():
        cells = (matrix.cells.get((source, target)) for target in matrix.targets)
        table.add_row(name, *(_percent(cell.fooling_rate, cell.trusted) if cell else "" for cell in cells))
    return table


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    flags = sorted({flag for row in rows for flag in row.flags.split()})
    yield from (f"{flag}: {MEANINGS.get(flag, '')}" for flag in flags)
    if not flags:
        yield "The diagnostics found no sign of a false result."
    if not all(row.trusted for row in rows):
        yield "A figure marked (?) is untrusted: for the reason found, the true accuracy may be far lower."
    if any(row.labels == "predicted" for row in rows):
        yield "The images have no labels: accuracy means agreement with the model's own clean predictions."
    if any(row.subset == "correct" for row in rows):
        yield "Only correctly classified images were drawn, so these are not accuracies on the test set."
    if any(map(_shows_success, rows)):
        yield "success: the share of correctly classified images on which the attack met its goal; 8-bit: once saved."


def _table(title: str, columns: Sequence[str], left: Sequence[str]) -> Table:
    table = Table(title=title, title_justify="left", box=box.HORIZONTALS, padding=(0, 1, 0, 0), min_width=len(title))
    for column in columns:
        table.add_column(column, justify="left" if column in left else "right")
    return table


def _shows_success(row: Row) -> bool:
    return "targets=" in row.threat or row.saved_success_rate is not None or row.strict_success_rate is not None


def _percent(fraction: float | None, trusted: bool = True) -> str:
    return "" if fraction is None else _marked(f"{100 * fraction:.2f}", trusted)


def _size(value: float | None, trusted: bool = True) -> str:
    return "" if value is None else _marked(f"{value:.3g}", trusted)


def _marked(figure: str, trusted: bool) -> str:
    return figure if trusted else f"({figure}?)"
