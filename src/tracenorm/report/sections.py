"""Every table and figure of a report, by section."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tracenorm.report.canvas import Drawing
from tracenorm.report.charts import bar_chart, paint_spectra, radius_charts, step_charts
from tracenorm.report.comparisons import paired_tables, seed_tables
from tracenorm.report.pictures import paint_examples, paint_transfer, radii_drawing
from tracenorm.report.study import Item, grouped
from tracenorm.report.summary import Summary
from tracenorm.report.table import Table
from tracenorm.report.tables import (
    accuracy_tables,
    chosen_tables,
    class_tables,
    norm_tables,
    summary_table,
    transfer_table,
)
from tracenorm.report.transfer import Matrix
from tracenorm.report.wording import UNTRUSTED
from tracenorm.results import Examples, Row, load_examples

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Section:
    tables: Sequence[Table] = ()
    drawings: Sequence[Drawing] = ()
    shown: int = 6  # drawings on the page, each of which costs a tenth of a second; the export has them all


class Answer(NamedTuple):
    """The page's first screen."""

    summary: Summary
    table: Table
    chart: Drawing
    curves: Sequence[Drawing]  # against radius; the chart may be the first of them


def answer(summary: Summary) -> Answer:
    curves, threats = list(radius_charts(summary)), summary.headline_threats
    one_norm = len({threat.name for threat in summary.threats}) == 1
    # Bars can show neither a whole sweep of radii nor a distance.
    by_radius = curves and (one_norm or all(threat.eps is None for threat in threats))
    return Answer(summary, summary_table(summary, threats), curves[0] if by_radius else bar_chart(summary), curves)


def sections(
    answers: Sequence[Answer], transfer: Sequence[Matrix], compare: Sequence[str], columns: Sequence[str]
) -> dict[str, Section]:
    summaries = [each.summary for each in answers]
    rows = [row for summary in summaries for row in summary.rows]

    def every(make: Callable[[Summary], Iterable[Item]]) -> list[Item]:
        return [item for summary in summaries for item in make(summary)]

    heat_maps = [Drawing(panel.title, partial(paint_transfer, [panel])) for panel in transfer]
    bars = [bar_chart(s) for s in summaries if any(threat.eps is not None for threat in s.headline_threats)]
    return {
        "summary": Section([summary_table(s, s.threats) for s in summaries], bars),
        "columns": Section(list(chosen_tables(summaries, columns))),
        "accuracy": Section(every(accuracy_tables)),
        "radius": Section(drawings=[curve for each in answers for curve in each.curves]),
        "choice": Section(drawings=every(_radii)),
        "seeds": Section(every(seed_tables)),
        "paired": Section(paired_tables(summaries, compare)),
        "steps": Section(drawings=every(step_charts)),
        "norms": Section(every(norm_tables)),
        "examples": Section(drawings=every(_examples)),
        "spectra": Section(drawings=every(_spectra), shown=3),
        # The page shades the tables themselves.
        "transfer": Section([transfer_table(panel, rows) for panel in transfer], heat_maps, shown=0),
        "classes": Section(every(class_tables)),
    }


def _radii(summary: Summary) -> Iterator[Drawing]:
    for checkpoint, threat, score, _ in summary.findings:
        if threat.eps is None:
            title = _marked(f"{checkpoint.name}: {threat.symbol}", score.row)
            yield from radii_drawing(title, score.row, threat, summary.in_levels(threat))


def _examples(summary: Summary) -> Iterator[Drawing]:
    for title, row, in_levels in _shown_rows(summary):
        yield Drawing(title, partial(_paint_saved, partial(paint_examples, in_levels=in_levels), row), [row])


def _spectra(summary: Summary) -> Iterator[Drawing]:
    """Those of the nuclear ball first, where a low rank is the point."""
    for title, row, _ in sorted(_shown_rows(summary), key=lambda shown: not shown[1].norm.startswith("nuclear")):
        yield Drawing(title, partial(_paint_saved, paint_spectra, row), [row])


def _shown_rows(summary: Summary) -> Iterator[tuple[str, Row, bool]]:
    """Each checkpoint's strongest attack under each threat, at its largest radius; then the other attacks."""
    chosen = []
    for checkpoint in summary.checkpoints:
        widest = {(s.threat.name, s.attack): (s, score.row) for s, score in checkpoint.attacks.items()}
        for peers in grouped(widest.values(), lambda item: item[0].threat.name).values():
            ranked = enumerate(sorted(peers, key=lambda item: item[1].robust_accuracy))
            chosen += [(rank, checkpoint, setting, row) for rank, (setting, row) in ranked]
    for _, checkpoint, setting, row in sorted(chosen, key=lambda item: item[0]):
        title = _marked(f"{checkpoint.name}: {setting.name}, {setting.threat.label}", row)
        yield title, row, summary.in_levels(setting.threat)


def _marked(title: str, row: Row) -> str:
    return title if row.trusted else f"{title} ({UNTRUSTED})"


def _paint_saved(paint: Callable[[Examples, Figure], None], row: Row, figure: Figure) -> None:
    paint(load_examples(row.outcomes), figure)
