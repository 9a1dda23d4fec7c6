"""Reading a labels file: which of the folder's images each row names, and its label."""

import csv
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tracenorm.errors import InputError

MAX_TABLE_BYTES = 512 * 2**20
_FILE_HEADERS = ("file", "filename", "filepath", "path", "image", "imagename", "imagepath", "imageid", "img", "id")
_LABEL_HEADERS = ("label", "truelabel", "labelid", "class", "classid", "classindex", "classname", "category", "y")
_TARGET_HEADERS = ("target", "targetlabel", "targetclass")
_HEADER_WITHIN = 50  # rows

log = logging.getLogger(__name__)


def read_table(path: Path, files: Sequence[str]) -> dict[str, tuple[str, str | None]]:
    """The (label, target) of each of `files` that the table lists."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_TABLE_BYTES >> 20} MB; keep two columns of it.")
        lines = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig")).split("\n")
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check data.labels.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8.") from None
    find = _finder(files)
    table: dict[str, tuple[str, str | None]] = {}
    try:
        start, delimiter, heading, columns = _layout(path, lines, find)
        reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            where = f"{path}, line {start + reader.line_num}"
            name, label, target = (row[i].strip() if i is not None and i < len(row) else "" for i in columns)
            matches = find(name)
            if not "".join(row).strip() or _words(row) == heading or (not matches and row[0].startswith("#")):
                continue
            if len(matches) != 1:
                found = f"fits {matches[0]} and {matches[1]}" if matches else "is no image of the folder"
                raise InputError(f"{where}: {name!r} {found}; give its path within the folder, or remove the row.")
            if not label:
                raise InputError(f"{where}: {name} has no label; give it one, or remove the row.")
            if table.setdefault(matches[0], (label, target or None)) != (label, target or None):
                raise InputError(f"{where}: {name} was labelled otherwise above; keep one of the rows.")
    except csv.Error as error:
        raise InputError(f"{path} is no CSV table ({error}); check its quotes.") from None
    if not table:
        raise InputError(f"{path} lists no image; add rows of file,label.")
    if unlisted := [file for file in files if file not in table]:
        log.warning("%s does not list %d images, such as %s; they are left out.", path, len(unlisted), unlisted[0])
    return table


def _words(row: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).lower() for cell in row]


def _layout(
    path: Path, lines: Sequence[str], find: Callable[[str], list[str]]
) -> tuple[int, str, list[str], tuple[int | None, ...]]:
    """The first line of data, the delimiter, the header's words, and the columns of file, label and target."""
    for number, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",;\t| ":
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            words = _words(row)
            file, label, target = (
                next(
                    (words.index(word) for header in headers for word in (header, f"{header}s") if word in words), None
                )
                for headers in (_FILE_HEADERS, _LABEL_HEADERS, _TARGET_HEADERS)
            )
            if label is None:  # Alone, "target" is a common name for the label.
                label, target = target, None
            # Spaces also part the words of a title, so they count only in a table without a header.
            if file is not None and label is not None and delimiter != " ":
                if words.count(words[label]) > 1:
                    raise InputError(f"{path} has two columns named {row[label]}; rename one.")
                return number + 1, delimiter, words, (file, label, target)
            if len(row) > 1 and find(row[0].strip()) and len([cell for cell in row if cell.strip()]) == 2:
                return number, delimiter, [], (0, 1, None)
    raise InputError(f"{path} has no header with the columns file and label; add the line file,label at its top.")


def _finder(files: Sequence[str]) -> Callable[[str], list[str]]:
    """A search for the images that a cell names: by path, else in any letter case, without folders or suffix."""
    exact = set(files)
    loose: dict[str, list[str]] = defaultdict(list)

    def folded(name: str) -> list[str]:
        return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./").split("/")

    def find(name: str) -> list[str]:
        if name in exact:
            return [name]
        if not loose:
            for file in files:
                parts = folded(file)
                loose["/".join(parts)].append(file)
                for key in {
                    "/".join(parts),
                    parts[-1],
                    "/".join(parts).rpartition(".")[0],
                    parts[-1].rpartition(".")[0],
                }:
                    loose[f"//{key}"].append(file)
        parts = folded(name)
        # A path from further up, such as an absolute one, ends with the path within the folder.
        keys = ["/".join(parts[start:]) for start in range(len(parts))] + ["//" + "/".join(parts)]
        return next((loose[key] for key in keys if key in loose), [])

    return find
