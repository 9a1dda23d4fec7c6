"""Models are named by what tells them apart."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import PurePath

from tracenorm.results import Row


def model_names(models: Sequence[Row]) -> list[str]:
    """A distinct name for the model of each row: the user's own, or else its network and defence."""
    paths = short_paths(row.checkpoint for row in models)
    trained = [row for row in models if row.defense]
    one_network = len(models) > 1 and len({row.model for row in trained}) == 1
    one_defense = len({row.defense for row in trained}) == 1 < len({row.model for row in trained})

    def kind(row: Row) -> str:
        if not row.defense:  # Foreign weights have only their file to go by.
            return str(PurePath(*PurePath(paths[row.checkpoint]).parts[-2:]))
        return row.defense if one_network else row.model if one_defense else f"{row.model} {row.defense}".strip()

    kinds = [row.name or kind(row) for row in models]
    names = list(kinds)
    for shared in {name for name in kinds if kinds.count(name) > 1}:
        places = [place for place, name in enumerate(kinds) if name == shared]
        for place, mark in zip(places, _marks([models[place] for place in places]), strict=True):
            names[place] += mark
    return names


def _marks(alike: Sequence[Row]) -> list[str]:
    """The most telling of the things that differ among all of them."""
    short = short_paths(row.checkpoint for row in alike)
    paths = [f" ({short[row.checkpoint]})" for row in alike]
    seeds = [f" (seed {row.train_seed})" for row in alike if row.train_seed is not None]
    sizes = [f" ({row.n:,} images)" for row in alike]
    numbered = all(path.isdigit() for path in short.values())  # as the jobs of a sweep are
    for marks in (seeds, paths, sizes) if numbered else (paths, seeds, sizes):
        if len(set(marks)) == len(alike):
            return marks
    # One file held other weights, or met other images.
    return [f"{path if len(short) > 1 else ''} #{paths[: i + 1].count(path)}" for i, path in enumerate(paths)]


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """Each path without the folders and the file name that all of them share."""
    parts = {path: PurePath(path).parts for path in paths}
    spare = max(0, min(map(len, parts.values()), default=0) - 1)
    start = min(spare, _shared(parts.values()))
    end = min(spare - start, _shared(each[::-1] for each in parts.values()))
    return {path: str(PurePath(*each[start : len(each) - end])) for path, each in parts.items()}


def _shared(paths: Iterable[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))
