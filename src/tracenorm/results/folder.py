"""Reading, writing and merging results folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tracenorm.results.migration import migrated
from tracenorm.results.outcomes import load_class_names, load_outcomes
from tracenorm.results.rows import ClassRow, Row, TransferRow
from tracenorm.results.sheets import read_sheet, write_sheet
from tracenorm.results.statistics import per_class
from tracenorm.results.worst import worst_cases


def read_results(folder: str | Path) -> list[Row]:
    """The rows of the folder's results.csv, each with the full path of its outcomes."""
    rows = map(migrated, read_sheet(Path(folder, "results.csv"), Row))
    return [replace(row, outcomes=str(Path(folder, row.outcomes).resolve())) for row in rows]


def read_transfer(folder: str | Path) -> list[TransferRow]:
    """The rows of the folder's transfer.csv; none if the run made no transfer."""
    path = Path(folder, "transfer.csv")
    return read_sheet(path, TransferRow) if path.exists() else []


def write_results(folder: str | Path, rows: Sequence[Row], transfer: Sequence[TransferRow] = ()) -> None:
    """Write results.csv and the tables derived from it. The rows' outcomes must be on disk already."""
    folder = Path(folder).resolve()
    write_sheet(folder / "classes.csv", ClassRow, (line for row in rows for line in _classes(row)))
    write_sheet(folder / "worst_cases.csv", Row, (case.row for case in worst_cases(rows)))
    if transfer:
        write_sheet(folder / "transfer.csv", TransferRow, transfer)
    else:
        (folder / "transfer.csv").unlink(missing_ok=True)
    # Relative paths let the folder move. This file comes last, so that its presence means the others are whole.
    paths = (Path(os.path.relpath(Path(row.outcomes).resolve(), folder)).as_posix() for row in rows)
    write_sheet(folder / "results.csv", Row, (replace(r, outcomes=p) for r, p in zip(rows, paths, strict=True)))


def merge_results(folders: Iterable[str | Path], top: str | Path) -> list[Row]:
    """Make `top` a results folder with the rows of `folders`, in order. Folders with no results.csv are passed over."""
    finished = [folder for folder in folders if Path(folder, "results.csv").exists()]
    rows = list(dict.fromkeys(row for folder in finished for row in read_results(folder)))
    if rows:
        write_results(top, rows, [line for folder in finished for line in read_transfer(folder)])
    return rows


def _classes(row: Row) -> Iterator[ClassRow]:
    outcomes, names = load_outcomes(row.outcomes), load_class_names(row.outcomes)
    classes, counts, clean = per_class(outcomes["label"], outcomes["clean_correct"])
    robust = per_class(outcomes["label"], outcomes["robust"])[2]
    for i, label in enumerate(classes.tolist()):
        yield ClassRow(
            checkpoint=row.checkpoint,
            attack=row.attack,
            norm=row.norm,
            eps=row.eps,
            label=label,
            name=names[label] if label < len(names) else str(label),
            n=int(counts[i]),
            clean_accuracy=float(clean[i]),
            robust_accuracy=float(robust[i]),
            trusted=row.trusted,
        )
