"""What an evaluation in Python returns."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tracenorm.evaluation.folder import locked, publish, require_unused
from tracenorm.files import atomic_write
from tracenorm.report import as_html, as_text
from tracenorm.results import Row, read_results, worst_cases


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` returns. It prints as the command line's answer, and a notebook shows it as HTML."""

    rows: list[Row]
    """One for each attack and radius. `results.load_outcomes(row.outcomes)` gives the per-image outcomes."""

    @cached_property
    def worst_cases(self) -> list[Row]:
        """One for each threat model and radius."""
        return [case.row for case in worst_cases(self.rows)]

    def save(self, folder: str | Path) -> None:
        """Write a results folder and its report.html. A folder that holds other work is refused."""
        folder = Path(folder).expanduser().resolve()
        saved = [replace(row, outcomes=str(folder / "outcomes" / Path(row.outcomes).name)) for row in self.rows]
        with locked(folder):
            if not _holds(folder, saved):
                require_unused(folder)
            for row, copy in zip(self.rows, saved, strict=True):
                with atomic_write(copy.outcomes) as target, Path(row.outcomes).open("rb") as source:
                    shutil.copyfileobj(source, target)
            publish(folder, saved)

    def __repr__(self) -> str:
        return as_text(self.rows)

    def _repr_html_(self) -> str:
        return as_html(self.rows)


def _holds(folder: Path, rows: Sequence[Row]) -> bool:
    """Whether the folder has these very results, if from another call that took another time."""
    found = read_results(folder) if (folder / "results.csv").exists() else []
    return [replace(row, seconds=0) for row in found] == [replace(row, seconds=0) for row in rows]
