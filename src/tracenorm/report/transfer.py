"""The lines of transfer.csv as matrices of sources by targets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracenorm.report.study import grouped
from tracenorm.report.wording import short_paths, threat_at
from tracenorm.results import TransferRow


class Matrix(NamedTuple):
    title: str
    sources: dict[str, str]  # checkpoints and their short names
    targets: dict[str, str]
    cells: dict[tuple[str, str], TransferRow]


def matrices(rows: Sequence[TransferRow]) -> Iterator[Matrix]:
    """One for each attack and radius, and another wherever a sweep measured the same pair again."""
    names = short_paths(path for row in rows for path in (row.source, row.target))
    seen: Counter[tuple[str, str, str]] = Counter()

    def title(row: TransferRow) -> str:
        text = f"{row.attack}, {threat_at(row.norm, row.eps)}"
        seen[place := (text, row.source, row.target)] += 1
        return f"{text} #{seen[place]}" if seen[place] > 1 else text

    for text, cells in grouped(rows, title).items():
        sources, targets = {c.source: names[c.source] for c in cells}, {c.target: names[c.target] for c in cells}
        yield Matrix(text, sources, targets, {(cell.source, cell.target): cell for cell in cells})
