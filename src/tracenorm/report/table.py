"""A table as plain text, and its Markdown and LaTeX forms."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from tracenorm.report.wording import UNTRUSTED, one_line, percent, typeset, wilson
from tracenorm.results import Row


class Cell(NamedTuple):
    text: str
    detail: str = ""  # stays beside the text in every output
    interval: str = ""
    remark: str = ""  # on the page alone
    trusted: bool = True
    strong: bool = False
    shade: float | None = None  # from 0 to 1, in a heat map
    source: Row | None = None


BLANK = Cell("\N{EN DASH}")


def figure(text: str, trusted: bool = True, *, detail: str = "", interval: str = "") -> Cell:
    """The warning is in the text itself, so that no output can lose it."""
    return Cell(text, detail, interval) if trusted else Cell(UNTRUSTED, f"({text})", trusted=False)


def accuracy(fraction: float, n: int, trusted: bool = True, shaded: bool = False) -> Cell:
    cell = figure(percent(fraction, n), trusted, interval=wilson(fraction, n))
    return cell._replace(shade=fraction) if shaded and trusted else cell


@dataclass
class Table:
    title: str
    labels: Sequence[str]  # the heads of the leading columns, which hold names
    columns: Sequence[tuple[str, str]]  # (group, head) of those that hold figures
    lines: Sequence[Sequence[Cell]]
    sources: Sequence[Row]
    note: str = ""
    folded: bool = False
    shown: int | None = None  # the page stops after this many lines

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper row of heads with their spans; empty if there is none."""
        groups = [(group, len(list(run))) for group, run in groupby(group for group, _ in self.columns)]
        return groups if any(group for group, _ in groups) else []

    def tidy(self) -> "Table":
        """Without empty columns. A name that every line shares moves to the title, and the first is said once."""
        count, columns = len(self.labels), list(zip(*self.lines, strict=True))
        names = [i for i in range(count) if len({cell.text for cell in columns[i]}) > 1] or [count - 1]
        figures = [i for i in range(count, len(columns)) if set(columns[i]) != {BLANK}]
        title = ", ".join([self.title, *(columns[i][0].text for i in range(count) if i not in names)])
        lines = [[line[i] for i in names + figures] for line in self.lines]
        if len(names) > 1:
            for _, run in groupby(lines, lambda line: line[0].text):
                for line in list(run)[1:]:
                    line[0] = Cell("")
        labels, heads = [self.labels[i] for i in names], [self.columns[i - count] for i in figures]
        return replace(self, title=title, labels=labels, columns=heads, lines=lines)

    def without_intervals(self) -> "Table":
        return replace(self, lines=[[cell._replace(interval="") for cell in line] for line in self.lines])

    def markdown(self) -> str:
        heads = [*self.labels, *(": ".join(filter(None, column)) for column in self.columns)]
        lines = [
            list(map(_markdown, heads)),
            [":--"] * len(self.labels) + ["--:"] * len(self.columns),
            *(
                [f"{_join(cell, _markdown, '**%s**', '%s')} {cell.interval}".rstrip() for cell in line]
                for line in self.lines
            ),
        ]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"### {_markdown(self.title)}\n\n{body}\n\n{_markdown(self.note)}".rstrip() + "\n"

    def latex(self) -> str:
        """A tabular for the booktabs package. Intervals go under their figures, or no table would fit a page."""
        lines = [r"\begin{tabular}{" + "l" * len(self.labels) + "r" * len(self.columns) + "}", r"\toprule"]
        if self.groups:
            spans = [rf"\multicolumn{{{span}}}{{c}}{{{_latex(group)}}}" for group, span in self.groups]
            ends = list(accumulate((span for _, span in self.groups), initial=len(self.labels)))
            ruled = (place for place, (group, _) in zip(pairwise(ends), self.groups, strict=True) if group)
            lines.append(_tabular_line([""] * len(self.labels) + spans))
            lines.append(" ".join(rf"\cmidrule(lr){{{start + 1}-{end}}}" for start, end in ruled))
        lines += [_tabular_line(map(_latex, (*self.labels, *(head for _, head in self.columns)))), r"\midrule"]
        for line in self.lines:
            cells = list(map(_narrow, line))
            lines.append(_tabular_line(_join(cell, _latex, r"\textbf{%s}", r"{\scriptsize %s}") for cell in cells))
            if any(cell.interval for cell in cells):
                lines[-1] += "[-0.6ex]"
                lines.append(_tabular_line(rf"{{\scriptsize {_latex(cell.interval)}}}" for cell in cells))
        return "\n".join([f"% {one_line(f'{self.title}. {self.note}')}", *lines, r"\bottomrule", "\\end{tabular}\n"])


def _narrow(cell: Cell) -> Cell:
    """An untrusted figure with its warning under it, where another has its interval."""
    return cell if cell.trusted or not cell.detail else Cell(cell.detail, interval=cell.text)


def _tabular_line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _join(cell: Cell, escape: Callable[[str], str], strong: str, small: str) -> str:
    text = strong % escape(cell.text) if cell.strong else escape(cell.text)
    return f"{text} {small % escape(cell.detail)}" if cell.detail else text


def _markdown(text: str) -> str:
    # Brackets alone are harmless, and every interval has them; "](" would make a link.
    return re.sub(r"[\\`*_<>&|$~#]|^[=+@]|(?<=\])\(", r"\\\g<0>", one_line(text))


_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*`"}  # the first three would be read as arguments of the \\ before
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "ε": r"$\varepsilon$", "±": r"$\pm$", "\N{MINUS SIGN}": "$-$"}
)


def _latex(text: str) -> str:
    return typeset(re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX)))
