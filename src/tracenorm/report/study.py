"""The rows of some results folders, arranged by checkpoint and attack setting."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tracenorm.errors import InputError
from tracenorm.report.wording import short_paths, threat_at
from tracenorm.results import WORST_CASE, Outcomes, Row, TransferRow, load_outcomes, read_results, read_transfer
from tracenorm.results import worst_cases as find_worst_cases

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# These follow from the model or the machine, so they tell apart only rows of one checkpoint.
_AUTOMATIC = ("precision", "chunk", "draws", "random", "seed")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


class Setting(NamedTuple):
    """A column of the accuracy table."""

    threat: str
    eps: float | None
    attack: str
    steps: int | None = None
    variant: tuple[str, ...] = ()  # "name=value" for whatever else tells it from its neighbours

    @property
    def ball(self) -> str:
        return threat_at(self.threat, self.eps)

    @property
    def name(self) -> str:
        return " ".join((f"{self.attack}-{self.steps}" if (self.steps or 0) > 1 else self.attack, *self.variant))

    @property
    def order(self) -> tuple[Any, ...]:
        eps = float("inf") if self.eps is None else self.eps
        return self.threat, eps, self.attack == WORST_CASE, self.attack, self.steps or 0, self.variant


@dataclass
class Score:
    """A row, or the worst case over several."""

    row: Row
    sources: Sequence[Row]

    @cached_property
    def outcomes(self) -> Outcomes:
        return load_outcomes(self.row.outcomes)


@dataclass(eq=False)
class Checkpoint:
    """One model on one set of images."""

    path: str  # shortened
    name: str
    rows: Sequence[Row]
    scores: dict[Setting, Score] = field(default_factory=dict)

    @cached_property
    def clean(self) -> Row:
        """A row whose clean accuracy is on the images as they are: the blind-spot attack shifts them first."""
        return min(self.rows, key=lambda row: "blindspot" in row.norm)

    @property
    def data(self) -> str:
        own = " (the model's own predictions as labels)" if self.clean.labels == "predicted" else ""
        return (self.clean.data or "Test images") + own

    @property
    def attacks(self) -> dict[Setting, Score]:
        return {setting: score for setting, score in self.scores.items() if setting.attack != WORST_CASE}

    @property
    def worst(self) -> dict[Setting, Score]:
        return {setting: score for setting, score in self.scores.items() if setting.attack == WORST_CASE}


def read_folders(folders: Iterable[str | Path]) -> tuple[list[Checkpoint], list[TransferRow]]:
    """A row that two of the folders hold, as a sweep and its job do, counts once."""
    found = []
    for folder in map(Path, folders):
        if not (inside := list(_results_folders(folder.parent if folder.name == "results.csv" else folder))):
            raise InputError(f"There is no results.csv in or under {folder}; give a folder that an attack run wrote.")
        found += inside
    rows = list(dict.fromkeys(row for folder in found for row in read_results(folder)))
    if not rows:
        raise InputError("The results hold no rows; give a folder that a finished attack run wrote.")
    return _checkpoints(rows), list(dict.fromkeys(line for folder in found for line in read_transfer(folder)))


def _results_folders(folder: Path) -> Iterator[Path]:
    if (folder / "results.csv").is_file():
        yield folder
    elif folder.is_dir():
        for child in sorted(folder.glob("[!.]*"), key=lambda child: (len(child.name), child.name)):
            if not child.is_symlink():
                yield from _results_folders(child)


def _identity(row: Row) -> tuple[str, ...]:
    return row.checkpoint, row.weights, row.images


def _checkpoints(rows: Sequence[Row]) -> list[Checkpoint]:
    groups, settings = grouped(rows, _identity), _settings(rows)
    paths = short_paths(row.checkpoint for row in rows)
    for peers in grouped(rows, lambda row: row.data).values():
        # Each data set has its own tables, where a model from elsewhere need not lengthen the names.
        if len(own := short_paths(row.checkpoint for row in peers)) > 1:
            paths |= own
    kinds = Counter((row.data, row.model, row.defense) for row, *_ in groups.values())
    seen: Counter[tuple[str, str]] = Counter()
    checkpoints = []
    for members in groups.values():
        first = members[0]
        path = paths[first.checkpoint]
        seen[first.data, path] += 1  # one file may have held other weights, or met other images
        path += f" #{seen[first.data, path]}" if seen[first.data, path] > 1 else ""
        kind = f"{first.model} {first.defense}".strip()
        name = f"{kind} ({path})" if kinds[first.data, first.model, first.defense] > 1 else kind
        scores = {settings[row]: Score(row, [row]) for row in members}
        for case in find_worst_cases(members):
            worst = scores[Setting(*settings[case.members[0]][:2], WORST_CASE)] = Score(case.row, case.members)
            worst.outcomes = case.outcomes
        scores = dict(sorted(scores.items(), key=lambda item: item[0].order))
        checkpoints.append(Checkpoint(path, name if kind else path, members, scores))
    return checkpoints


def _settings(rows: Sequence[Row]) -> dict[Row, Setting]:
    """A setting for each row, such that rows share one only if they can be compared and no row hides another."""
    settings = {}
    for (_, threat, attack), family in grouped(rows, lambda r: (r.data, r.threat or r.norm, r.attack)).items():
        values = {row: _arguments(row) for row in family}
        varying = set()
        for peers in grouped(family, lambda row: (row.eps, row.steps)).values():
            varying |= _differences([values[row] for row in peers]).difference(_AUTOMATIC)
            for own in grouped(peers, _identity).values():
                varying |= _differences([values[row] for row in own])
        seen: Counter[Any] = Counter()
        for row in family:
            variant = tuple(f"{key}={values[row][key]}" for key in sorted(varying) if key in values[row])
            seen[place := (_identity(row), row.eps, row.steps, variant)] += 1
            repeat = (f"repeat={seen[place]}",) if seen[place] > 1 else ()
            settings[row] = Setting(threat, row.eps, attack, row.steps, variant + repeat)
    return settings


def _arguments(row: Row) -> dict[str, str]:
    try:
        arguments = {"start": row.start, "draws": row.draws} | json.loads(row.settings or "{}") | {"seed": row.seed}
    except (ValueError, TypeError):
        raise InputError(
            f"The settings of {row.attack} on {row.checkpoint} are not JSON; restore results.csv."
        ) from None
    return {key: f"{value:g}" if isinstance(value, float) else str(value) for key, value in arguments.items()}


def _differences(each: Sequence[dict[str, str]]) -> set[str]:
    return {key for key in set().union(*each) if len({values.get(key) for values in each}) > 1}
