"""The logger that keeps a job's curves in metrics.csv."""

import csv
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from tracenorm.results.sheets import write_cells


def read_curves(folder: Path) -> list[dict[str, float]]:
    path = folder / "metrics.csv"
    text = path.read_text() if path.exists() else ""
    whole_lines = text[: text.rfind("\n") + 1]  # a full disk can tear the last one
    return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(io.StringIO(whole_lines))]


class Curves(Logger):
    """One metrics.csv for all attempts at a job, where Lightning's CSV logger would start a file for each."""

    name, version = "", ""

    def __init__(self, folder: Path, forward: Callable[[dict[str, float]], None]) -> None:
        self._folder, self._forward = folder, forward
        self._columns: list[str] = []

    @property
    def save_dir(self) -> str:
        return str(self._folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The job keeps the whole config, of which these are a part."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step or 0} | {key: float(value) for key, value in metrics.items()}
        if row.keys() <= set(self._columns):
            with (self._folder / "metrics.csv").open("a", newline="") as file:
                csv.DictWriter(file, self._columns).writerow(row)
        else:
            self._rewrite(row)
        self._forward(row)

    def _rewrite(self, row: dict[str, float]) -> None:
        rows = [{**old, "step": int(old["step"])} for old in read_curves(self._folder)]
        marks = [(old["step"], old.keys()) for old in rows]
        if not self._columns and (row["step"], row.keys()) in marks:
            # A resumed job repeats its unfinished epoch, whose rows would otherwise stand twice.
            del rows[marks.index((row["step"], row.keys())) :]
        rows.append(row)
        self._columns = list(dict.fromkeys(key for each in rows for key in each))
        write_cells(self._folder / "metrics.csv", self._columns, (list(map(each.get, self._columns)) for each in rows))
