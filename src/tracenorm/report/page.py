"""The page, and the export of its tables and figures."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from tracenorm.files import atomic_write
from tracenorm.flags import MEANINGS
from tracenorm.report.canvas import Drawing
from tracenorm.report.charts import paint_spectra, radius_charts, step_charts
from tracenorm.report.comparisons import paired_tables, seed_tables
from tracenorm.report.pictures import paint_examples, paint_transfer
from tracenorm.report.study import Checkpoint, grouped, read_folders
from tracenorm.report.table import Table
from tracenorm.report.tables import accuracy_tables, class_tables, norm_tables, transfer_table
from tracenorm.report.terminal import as_text
from tracenorm.report.transfer import matrices
from tracenorm.report.wording import UNTRUSTED
from tracenorm.results import Examples, Row, TransferRow, load_examples

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Section:
    tables: Sequence[Table] = ()
    drawings: Sequence[Drawing] = ()
    shown: int = 12  # drawings on the page, each of which costs a tenth of a second; the export has them all


def write_report(
    folders: Iterable[str | Path], path: str | Path, *, compare: Sequence[str] = (), export: str | Path | None = None
) -> None:
    """Write one self-contained page about the results in or under `folders`.

    compare: the two checkpoints of the paired test; by default the first two that met the same attack and images.
    export:  a folder for every table as Markdown and LaTeX, and every figure as PDF.
    """
    checkpoints, transfer = read_folders(folders)
    sections = _sections(checkpoints, transfer, compare)
    _write(Path(path), _page(checkpoints, sections))
    if export is not None:
        for name, section in sections.items():
            for number, table in enumerate(section.tables, 1):
                _write(Path(export, f"{name}-{number}.md"), table.markdown())
                _write(Path(export, f"{name}-{number}.tex"), table.latex())
            for number, drawing in enumerate(section.drawings, 1):
                words = re.sub(r"[^a-z0-9]+", "-", drawing.title.lower())[:80].strip("-")
                drawing.save(Path(export, f"{name}-{number}-{words}.pdf"))


def as_html(rows: Sequence[Row]) -> str:
    """A self-contained fragment for a notebook."""
    return f"<pre>{escape(as_text(rows))}</pre>"


def _write(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def _sections(
    checkpoints: Sequence[Checkpoint], transfer: Sequence[TransferRow], compare: Sequence[str]
) -> dict[str, Section]:
    rows, panels = [row for checkpoint in checkpoints for row in checkpoint.rows], list(matrices(transfer))
    heat_maps = [Drawing(panel.title, partial(paint_transfer, [panel])) for panel in panels]
    return {
        "accuracy": Section(list(accuracy_tables(checkpoints))),
        "seeds": Section(list(seed_tables(checkpoints))),
        "paired": Section(list(paired_tables(checkpoints, compare))),
        "radius": Section(drawings=list(radius_charts(checkpoints))),
        "steps": Section(drawings=list(step_charts(checkpoints))),
        "norms": Section(list(norm_tables(checkpoints))),
        "examples": Section(drawings=list(_examples(checkpoints))),
        # The page shades the tables themselves.
        "transfer": Section([transfer_table(panel, rows) for panel in panels], heat_maps, shown=0),
        "classes": Section(list(class_tables(checkpoints))),
    }


def _examples(checkpoints: Sequence[Checkpoint]) -> Iterator[Drawing]:
    """Each checkpoint's strongest attack under each threat, at its largest radius; then the other attacks."""
    chosen = []
    for checkpoint in checkpoints:
        widest = {(s.threat, s.attack): (s, score.row) for s, score in checkpoint.attacks.items()}
        for peers in grouped(widest.values(), lambda item: item[0].threat).values():
            ranked = enumerate(sorted(peers, key=lambda item: item[1].robust_accuracy))
            chosen += [(rank, f"{checkpoint.name}: {s.name}, {s.ball}", row) for rank, (s, row) in ranked]
    for _, title, row in sorted(chosen, key=lambda item: item[0]):
        title += "" if row.trusted else f" ({UNTRUSTED})"
        for words, paint in ((title, paint_examples), (f"Singular values. {title}", paint_spectra)):
            yield Drawing(words, partial(_paint_saved, paint, row), [row])


def _paint_saved(paint: Callable[[Examples, Figure], None], row: Row, figure: Figure) -> None:
    paint(load_examples(row.outcomes), figure)


def _page(checkpoints: Sequence[Checkpoint], sections: dict[str, Section]) -> str:
    entries = [(checkpoint, s, score.row) for checkpoint in checkpoints for s, score in checkpoint.attacks.items()]
    runs = grouped(entries, lambda entry: (entry[2].command, entry[2].versions))
    numbers = {run: number for number, run in enumerate(runs, 1)}

    def spans(rows: Iterable[Row]) -> list[list[int]]:
        """The numbers of the rows' runs, in stretches of neighbours."""
        used = enumerate(sorted({numbers[row.command, row.versions] for row in rows}))
        return [[number for _, number in span] for _, span in groupby(used, lambda pair: pair[1] - pair[0])]

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("report.html").render(
        checkpoints=checkpoints,
        sections=sections,
        entries=entries,
        flagged=grouped(
            (entry for entry in entries if entry[2].flags or not entry[2].trusted),
            lambda entry: (not entry[2].trusted, entry[2].flags, entry[0]),
        ),
        meanings=MEANINGS,
        runs=runs,
        numbers=numbers,
        spans=spans,
    )
