"""Dataclasses as CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, astuple, fields
from pathlib import Path
from typing import Any, TypeVar, get_args

from tracenorm.errors import InputError
from tracenorm.files import atomic_write
from tracenorm.results.rows import FORMAT

Line = TypeVar("Line")

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first. Text that starts with an
# apostrophe gets a second one, so that reading can always drop the first.
_ESCAPED = ("=", "+", "-", "@", "\t", "\r", "'")


def write_cells(path: Path, header: Sequence[str], lines: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_ESCAPED) else cell for cell in line]
        for line in (header, *lines)
    )
    with atomic_write(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))


def write_sheet(path: Path, kind: Any, lines: Iterable[Any]) -> None:
    write_cells(path, [field.name for field in fields(kind)], map(astuple, lines))


def read_sheet(path: Path, kind: type[Line]) -> list[Line]:
    """Read one `kind` per line. Unknown columns are ignored, and absent ones take their defaults."""
    types = kind.__annotations__
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            lines = [line for line in csv.DictReader(file, restval="") if any(line.values())]
        lines = [{"format": "1"} | line for line in lines]
        if all(int(line["format"]) <= FORMAT for line in lines):
            required = [field.name for field in fields(kind) if field.default is MISSING]  # type: ignore[arg-type]
            if absent := [name for name in required if lines and name not in lines[0]]:
                raise ValueError(f"its comma-separated header has no column {absent[0]}")
            return [kind(**{key: _parse(line[key], types[key]) for key in line if key in types}) for line in lines]
    except (OSError, ValueError, TypeError, KeyError, csv.Error) as error:
        raise InputError(f"{path} is not a readable results file ({error}); give a folder of attack results.") from None
    raise InputError(f"{path} has a newer format than {FORMAT}; upgrade tracenorm to read it.")


def _parse(cell: str, kind: Any) -> Any:
    if kind is str:
        return cell.removeprefix("'")
    if kind is bool:
        return {"true": True, "false": False}[cell.lower()]
    if optional := get_args(kind):
        return optional[0](cell) if cell else None
    return kind(cell)
