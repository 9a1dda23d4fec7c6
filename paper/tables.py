"""Tables 1 to 9 as Markdown. A cell reads: the paper's figure / ours with the paper's attack / ours with Auto."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracenorm.results import Row, read_results, read_transfer

ABSENT = "-"
PUBLISHED = list(csv.DictReader(Path(__file__).with_name("published.csv").read_text().splitlines()))
PUBLISHED_TRANSFER = {
    "imagenet": ((100, 18.15, 12.91), (16.56, 99.30, 11.74), (15.03, 12.37, 99.40)),
    "cifar10": ((97.48, 86.00, 84.64), (91.31, 98.36, 90.45), (83.55, 86.03, 98.37)),
}


class Column(NamedTuple):
    title: str
    attack: str
    radius: float | None = None
    """In the nuclear ball. The other attacks have one radius, the data's."""
    steps: int | None = None
    start: str | None = None

    def find(self, rows: Iterable[Row], **wanted: object) -> Row | None:
        wanted = wanted or {"attack": self.attack, "eps": self.radius, "steps": self.steps, "start": self.start}
        return next((r for r in rows if all(v in (None, getattr(r, key)) for key, v in wanted.items())), None)

    def find_auto(self, rows: Iterable[Row]) -> Row | None:
        return self.find(rows, norm="nuclear" if self.radius else "linf", eps=self.radius)


COLUMNS = {
    **{f"fwnucl{r}": Column(f"FWnucl-20, {r}", "fwnucl", r, 20, "zero") for r in (1, 3)},
    **{f"random{r}": Column(f"FWnucl-20, {r}", "fwnucl", r, 20, "random") for r in (1, 3)},
    **{f"steps{n}": Column(f"FWnucl-{n}", "fwnucl", 5, n, "zero") for n in (10, 20, 50, 100)},
    **{f"pgdnucl{r}": Column(f"PGDnucl-20, {r}", "pgdnucl", r) for r in (1, 3, 5)},
    "pgd": Column("PGD-20", "pgd"),
    "fgsm": Column("FGSM", "fgsm"),
    "cw": Column("C&W", "carlini_wagner"),
}


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))


def _rows(folder: Path) -> list[Row]:
    return read_results(folder) if (folder / "results.csv").exists() else []


def _percent(row: Row | None) -> str:
    if row is None:
        return ABSENT
    return f"{100 * row.robust_accuracy:.1f}" if row.trusted else f"({100 * row.robust_accuracy:.1f}?)"


def _lines(
    top: Path, chosen: Callable[[dict[str, str]], bool]
) -> Iterator[tuple[str, dict[str, str], list[Row], list[Row]]]:
    for theirs in filter(chosen, PUBLISHED):
        name = "{data}-{model}-{defense}".format(**theirs)
        yield name, theirs, _rows(top / "paper" / name), _rows(top / "auto" / name)


def accuracies(top: Path, keys: Sequence[str], defended: bool = True, clean: bool = False) -> str:
    lines = []
    for name, theirs, ours, auto in _lines(top, lambda line: (line["defense"] != "standard") == defended):
        whole = _rows(top / "clean" / name) if clean else []
        cells = [f"{theirs['clean']} / {f'{100 * whole[0].clean_accuracy:.2f}' if whole else ABSENT}"] * clean
        for key in keys:
            strongest = None if key == "cw" else COLUMNS[key].find_auto(auto)
            cells.append(f"{theirs[key] or ABSENT} / {_percent(COLUMNS[key].find(ours))} / {_percent(strongest)}")
        lines.append([name, *cells])
    return markdown(["Model", *["Clean"] * clean, *(COLUMNS[key].title for key in keys)], lines)


def norms(top: Path, data: str) -> str:
    keys, lines = ("fwnucl1", "fwnucl3", "pgd", "fgsm"), []
    for name, theirs, ours, _ in _lines(top, lambda line: (line["data"], line["defense"]) == (data, "madry")):
        for norm in ("l2", "nuclear"):
            means = (getattr(COLUMNS[key].find(ours), f"mean_{norm}", None) for key in keys)
            cells = (
                f"{theirs[f'{k}_{norm}']} / {f'{m:.2f}' if m else ABSENT}" for k, m in zip(keys, means, strict=True)
            )
            lines.append([name, norm, *cells])
    return markdown(["Model", "Mean norm", *(COLUMNS[key].title for key in keys)], lines)


def transfer(top: Path, data: str) -> str:
    """Ours stand in the places of the paper's three models, in order."""
    rates = {(line.source, line.target): line.fooling_rate for line in read_transfer(top / "transfer" / data)}
    ours: list[str | None] = [*dict.fromkeys(source for source, _ in rates)] or [None] * 3
    names = [
        f"{theirs} / {Path(mine).parts[-3:][0] if mine else ABSENT}"
        for theirs, mine in zip(("ResNet-18", "DenseNet121", "GoogLeNet"), ours, strict=True)
    ]

    def cell(theirs: float, source: str | None, target: str | None) -> str:
        rate = rates.get((source or "", target or ""))
        return f"{theirs:g} / {ABSENT if rate is None else f'{100 * rate:.1f}'}"

    lines = (
        [name, *(cell(theirs, source, target) for theirs, target in zip(line, ours, strict=True))]
        for name, source, line in zip(names, ours, PUBLISHED_TRANSFER[data], strict=True)
    )
    return markdown(["Source, down; target, across", *names], lines)


def pixels(top: Path) -> str:
    rows = _rows(top / "paper/imagenet")
    least = getattr(COLUMNS["fwnucl1"].find(rows), "mean_pixels", None)
    lines = (
        [
            f"{row.attack}, {row.eps:.3g}",
            _percent(row),
            f"{row.mean_pixels:.0f}",
            f"{(row.mean_pixels or 0) / least:.1f}",
        ]
        for row in rows
        if least
    )
    return markdown(["Attack, radius", "Accuracy", "Pixels changed at 8 bits", "Times FWnucl's at 1"], lines)


def all_tables(top: Path) -> str:
    main = ("fwnucl1", "fwnucl3", "pgd", "fgsm")
    tables = {
        "Table 1: defended models": accuracies(top, main, clean=True),
        "Table 2: perturbations on CIFAR-10": norms(top, "cifar10"),
        "Table 3: fooling rates between ImageNet models": transfer(top, "imagenet"),
        "Table 4: standard models": accuracies(top, (*main[:2], "pgdnucl1", *main[2:]), defended=False, clean=True),
        "Table 5: more steps, at radius 5": accuracies(top, ("steps10", "steps20", "steps50", "steps100")),
        "Table 6: perturbations on MNIST": norms(top, "mnist"),
        "Table 7: fooling rates between CIFAR-10 models": transfer(top, "cifar10"),
        "Table 8: PGDnucl": accuracies(top, ("pgdnucl1", "pgdnucl3", "pgdnucl5")),
        "Table 9: random starts": accuracies(top, ("random1", "random3", "cw")),
        "Pixels changed on ImageNet": pixels(top),
    }
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in tables.items()) + "\n"
