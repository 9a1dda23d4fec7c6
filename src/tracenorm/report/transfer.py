"""The lines of transfer.csv as matrices of sources by targets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracenorm.report.names import short_paths
from tracenorm.report.study import Checkpoint, grouped
from tracenorm.report.wording import Threat
from tracenorm.results import TransferRow


class Matrix(NamedTuple):
    attack: str
    threat: Threat
    sources: dict[str, str]  # checkpoints and their short names
    targets: dict[str, str]
    cells: dict[tuple[str, str], TransferRow]

    @property
    def title(self) -> str:
        return f"{self.attack}, {self.threat.label}"


def matrices(rows: Sequence[TransferRow], checkpoints: Sequence[Checkpoint] = ()) -> Iterator[Matrix]:
    """One for each attack and radius, and another wherever a sweep measured the same pair again."""
    names = short_paths(path for row in rows for path in (row.source, row.target))
    names |= {checkpoint.clean.checkpoint: checkpoint.name for checkpoint in checkpoints}
    seen: Counter[tuple[object, ...]] = Counter()

    def panel(row: TransferRow) -> tuple[str, Threat]:
        threat = Threat(row.norm, row.eps)
        seen[place := (row.attack, threat, row.source, row.target)] += 1
        return f"{row.attack} #{seen[place]}" if seen[place] > 1 else row.attack, threat

    for (attack, threat), cells in grouped(rows, panel).items():
        sources, targets = {c.source: names[c.source] for c in cells}, {c.target: names[c.target] for c in cells}
        yield Matrix(attack, threat, sources, targets, {(cell.source, cell.target): cell for cell in cells})
