"""A table as plain text, and its Markdown and LaTeX forms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from tracenorm.report.wording import UNTRUSTED, one_line, percent
from tracenorm.results import Row, interval


class Cell(NamedTuple):
    text: str
    detail: str = ""  # an interval or a deviation
    trusted: bool = True
    strong: bool = False
    shade: float | None = None  # from 0 to 1, in a heat map
    source: Row | None = None


BLANK = Cell("\N{EN DASH}")


def figure(text: str, detail: str = "", trusted: bool = True) -> Cell:
    """The warning is in the text itself, so that no output can lose it."""
    return Cell(text, detail) if trusted else Cell(UNTRUSTED, f"({text})", trusted=False)


def accuracy(fraction: float, n: int, trusted: bool = True, shaded: bool = False) -> Cell:
    low, high = interval(round(fraction * n), n)
    cell = figure(percent(fraction, n), f"[{percent(low, n)}, {percent(high, n)}]", trusted)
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

    def markdown(self) -> str:
        heads = [*self.labels, *(": ".join(filter(None, column)) for column in self.columns)]
        lines = [
            list(map(_markdown, heads)),
            [":--"] * len(self.labels) + ["--:"] * len(self.columns),
            *([_join(cell, _markdown, "**%s**", "%s") for cell in line] for line in self.lines),
        ]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"### {_markdown(self.title)}\n\n{body}\n\n{_markdown(self.note)}".rstrip() + "\n"

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        spans = [rf"\multicolumn{{{span}}}{{c}}{{{_latex(group)}}}" for group, span in self.groups]
        heads = [[""] * len(self.labels) + spans] if spans else []
        heads.append([_latex(head) for head in (*self.labels, *(head for _, head in self.columns))])
        body = [[_join(cell, _latex, r"\textbf{%s}", r"{\scriptsize %s}") for cell in line] for line in self.lines]
        top, bottom = ("".join(" & ".join(line) + " \\\\\n" for line in part) for part in (heads, body))
        return (
            f"% {one_line(f'{self.title}. {self.note}')}\n"
            f"\\begin{{tabular}}{{{'l' * len(self.labels)}{'r' * len(self.columns)}}}\n"
            f"\\toprule\n{top}\\midrule\n{bottom}\\bottomrule\n\\end{{tabular}}\n"
        )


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
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))
