"""The rows of some results folders, arranged by checkpoint and attack setting."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar

from tracenorm.errors import InputError
from tracenorm.report.names import model_names, short_paths
from tracenorm.report.wording import Threat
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
    """A column of an accuracy table."""

    threat: Threat
    attack: str
    steps: int | None = None
    variant: tuple[str, ...] = ()  # "name=value" for whatever else tells it from its neighbours

    @property
    def name(self) -> str:
        return " ".join((f"{self.attack}-{self.steps}" if (self.steps or 0) > 1 else self.attack, *self.variant))

    @property
    def order(self) -> tuple[Any, ...]:
        return self.threat.order, self.attack == WORST_CASE, self.attack, self.steps or 0, self.variant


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
    def strongest(self) -> dict[Threat, Score]:
        """The worst case at each radius, and at any distance the attack that came nearest."""
        return {
            threat: min(scores, key=_weakness)[1]
            for threat, scores in grouped(self.scores.items(), lambda item: item[0].threat).items()
        }


def _weakness(item: tuple[Setting, Score]) -> tuple[bool, float, bool]:
    setting, row = item[0], item[1].row
    return setting.attack != WORST_CASE, inf if row.median_distance is None else row.median_distance, not row.trusted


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
    return arrange(rows), list(dict.fromkeys(line for folder in found for line in read_transfer(folder)))


def _results_folders(folder: Path) -> Iterator[Path]:
    if (folder / "results.csv").is_file():
        yield folder
    elif folder.is_dir():
        for child in sorted(folder.glob("[!.]*"), key=lambda child: (len(child.name), child.name)):
            if not child.is_symlink():
                yield from _results_folders(child)


def _identity(row: Row) -> tuple[str, ...]:
    return row.checkpoint, row.weights, row.images


def arrange(rows: Sequence[Row]) -> list[Checkpoint]:
    settings, checkpoints = _settings(rows), []
    # Each data set has its own tables, where a model from elsewhere need not lengthen the names.
    for peers in grouped(rows, lambda row: row.data).values():
        models = grouped(peers, _identity).values()
        names = model_names([max(members, key=lambda row: bool(row.name)) for members in models])
        for name, members in zip(names, models, strict=True):
            scores = {settings[row]: Score(row, [row]) for row in members}
            for case in find_worst_cases(members):
                worst = scores[Setting(settings[case.members[0]].threat, WORST_CASE)] = Score(case.row, case.members)
                worst.outcomes = case.outcomes
            checkpoints.append(Checkpoint(name, members, dict(sorted(scores.items(), key=lambda item: item[0].order))))
    return checkpoints


def find(checkpoints: Sequence[Checkpoint], name: str) -> list[Checkpoint]:
    """The model with this name, path, or folder in its path; once for each set of images that it met."""
    short = short_paths(each.clean.checkpoint for each in checkpoints)
    found = (
        [each for each in checkpoints if name == each.name]
        or [each for each in checkpoints if name in (each.clean.checkpoint, short[each.clean.checkpoint])]
        or [each for each in checkpoints if f"/{PurePath(name).as_posix()}/" in f"/{each.clean.checkpoint}/"]
    )
    if not found:
        known = ", ".join(each.name for each in checkpoints[:8])
        raise InputError(f"{name} names no checkpoint; use one such as {known}.")
    if len(paths := dict.fromkeys(each.clean.checkpoint for each in found)) > 1:
        raise InputError(f"{name} names several checkpoints; use one such as {', '.join(list(paths)[:4])}.")
    return found


def choose(checkpoints: Sequence[Checkpoint], models: Sequence[str], names: Sequence[str]) -> list[Checkpoint]:
    """Only `models`, in that order and under `names`. Either may be empty."""
    chosen = [find(checkpoints, model) for model in models] or [[each] for each in checkpoints]
    if names and not len(set(names)) == len(names) == len(chosen):
        known = ", ".join(found[0].name for found in chosen[:8])
        raise InputError(f"The names do not match the {len(chosen)} models; give a different one for each of {known}.")
    for found, name in zip(chosen, names, strict=False):
        for number, checkpoint in enumerate(found, 1):
            checkpoint.name = name if len(found) == 1 else f"{name} #{number}"
    return list(dict.fromkeys(checkpoint for found in chosen for checkpoint in found))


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
            settings[row] = Setting(Threat(threat, row.eps), attack, row.steps, variant + repeat)
    return settings


def _arguments(row: Row) -> dict[str, str]:
    arguments = {"start": row.start, "draws": row.draws} | row.arguments | {"seed": row.seed}
    return {key: f"{value:g}" if isinstance(value, float) else str(value) for key, value in arguments.items()}


def _differences(each: Sequence[dict[str, str]]) -> set[str]:
    return {key for key in set().union(*each) if len({values.get(key) for values in each}) > 1}
