"""Rows of earlier formats, brought to today's columns as they are read."""

import json
from dataclasses import replace

from tracenorm.results.rows import Row

# What a setting was in the rows that were stored before it existed.
_ADDED_TO_ALL = {"revision": 1}
_ADDED_TO_SOME: dict[tuple[str, ...], dict[str, object]] = {
    ("pgd", "pgdnucl"): {"smoothing": 0.0},
    ("pgd", "pgdnucl", "apgd", "fwnucl"): {"soft_gradients": False},
}


def migrated(row: Row) -> Row:
    """The row with the settings that it was made with spelled out. `format` stays, since it dates the row's checks."""
    if row.format > 1:
        return row
    settings = row.arguments
    row = replace(row, algorithm=row.algorithm or settings.get("inner", ""))
    added: dict[str, object] = dict(_ADDED_TO_ALL)
    for attacks, values in _ADDED_TO_SOME.items():
        added |= values if row.is_made_by(*attacks) else {}
    return replace(row, settings=json.dumps(settings | added | settings))
