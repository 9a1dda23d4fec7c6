"""The page, its first screen as a fragment for notebooks, and the export of its tables and figures."""

import re
import unicodedata
from base64 import b64encode
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tracenorm.files import atomic_write
from tracenorm.report.sections import Answer, Section, answer, sections
from tracenorm.report.study import arrange, choose, grouped, read_folders
from tracenorm.report.summary import summaries
from tracenorm.report.tables import accuracy_tables
from tracenorm.report.transfer import matrices
from tracenorm.report.trust import found, meaning, trust
from tracenorm.report.wording import ELL, LINF
from tracenorm.results import Row


def write_report(
    folders: Iterable[str | Path],
    path: str | Path,
    *,
    compare: Sequence[str] = (),
    export: str | Path | None = None,
    models: Sequence[str] = (),
    names: Sequence[str] = (),
    columns: Sequence[str] = (),
    intervals: bool = True,
) -> None:
    """Write one self-contained page about the results in or under `folders`.

    Args:
        compare: The two checkpoints of the paired test. By default they are the first two that met the same attack and
            images.
        export: A folder for every table as Markdown and LaTeX, and every figure as PDF.
        models: Only these are shown, in this order.
        names: What to call them.
        columns: Those of one more table, such as "clean", "pgd" or "linf:8/255:worst".
        intervals: Whether the exported tables show intervals.
    """
    everyone, transfer = read_folders(folders)
    checkpoints = choose(everyone, models, names)
    left_out = {each.clean.checkpoint for each in everyone} - {each.clean.checkpoint for each in checkpoints}
    transfer = [line for line in transfer if not {line.source, line.target} & left_out]
    answers = list(map(answer, summaries(checkpoints)))
    contents = sections(answers, list(matrices(transfer, checkpoints)), compare, columns)
    _write(Path(path), _page(answers, contents))
    if export is not None:
        _export(contents, Path(export), intervals)


def as_html(rows: Sequence[Row]) -> str:
    """The answer and the tables by attack, as a fragment that holds its own style and pictures."""
    answers = list(map(answer, summaries(arrange(rows))))
    tables = [table for each in answers for table in accuracy_tables(each.summary)]
    return _render("fragment.html", answers=answers, tables=tables, linked=False)


def _export(contents: dict[str, Section], folder: Path, intervals: bool) -> None:
    for name, section in contents.items():
        for number, table in enumerate(section.tables, 1):
            table = table if intervals else table.without_intervals()
            _write(folder / f"{name}-{number}.md", table.markdown())
            _write(folder / f"{name}-{number}.tex", table.latex())
        for number, drawing in enumerate(section.drawings, 1):
            plain = unicodedata.normalize("NFKC", drawing.title.replace(LINF, "linf")).lower()
            drawing.save(folder / f"{name}-{number}-{re.sub(r'[^a-z0-9]+', '-', plain)[:80].strip('-')}.pdf")


def _write(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _page(answers: Sequence[Answer], contents: dict[str, Section]) -> str:
    checkpoints = [checkpoint for each in answers for checkpoint in each.summary.checkpoints]
    entries = [(checkpoint, s, score.row) for checkpoint in checkpoints for s, score in checkpoint.attacks.items()]
    runs = grouped(entries, lambda entry: (entry[2].command, entry[2].versions))
    numbers = {run: number for number, run in enumerate(runs, 1)}

    def spans(rows: Iterable[Row]) -> list[list[int]]:
        """The numbers of the rows' runs, in stretches of neighbours."""
        used = enumerate(sorted({numbers[row.command, row.versions] for row in rows}))
        return [[number for _, number in span] for _, span in groupby(used, lambda pair: pair[1] - pair[0])]

    return _render(
        "report.html",
        answers=answers,
        sections=contents,
        flagged=grouped(
            (entry for entry in entries if found(entry[2]) or not entry[2].trusted),
            lambda entry: (not entry[2].trusted, trust(entry[2]).word, tuple(found(entry[2])), entry[0]),
        ),
        meaning=meaning,
        runs=runs,
        numbers=numbers,
        spans=spans,
        linked=True,
    )


def _render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["symbols"] = lambda text: escape(text).replace(LINF, Markup(f"{ELL}<sub>∞</sub>"))
    return environment.get_template(template).render(values)
