"""How threats, distances and percentages are written, the same in every output."""

import re
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from tracenorm.results import interval

UNTRUSTED = "untrusted"
ELL = "\N{SCRIPT SMALL L}"
LINF = f"{ELL}∞"
_SYMBOLS = {"linf": LINF, "l2": f"{ELL}₂", "l1": f"{ELL}₁", "l0": f"{ELL}₀"}
_TEX = dict(zip(_SYMBOLS.values(), (r"$\ell_\infty$", r"$\ell_2$", r"$\ell_1$", r"$\ell_0$"), strict=True))


class Threat(NamedTuple):
    """A threat model at one radius, or at any distance."""

    name: str  # the norm, then its mask, shift or targets
    eps: float | None

    @property
    def norm(self) -> str:
        return re.split(r"[^\w.]", self.name)[0]

    @property
    def symbol(self) -> str:
        return _SYMBOLS.get(self.norm, self.norm) + self.name.removeprefix(self.norm)

    @property
    def extent(self) -> str:
        return "any distance" if self.eps is None else f"ε = {radius(self.eps)}"

    @property
    def label(self) -> str:
        return f"{self.symbol}, {self.extent}"

    @property
    def measure(self) -> str:
        """What a figure under this threat is of."""
        return "median distance" if self.eps is None else self.extent

    @property
    def heading(self) -> str:
        return f"{self.symbol}, {self.measure}"

    @property
    def plain(self) -> str:
        """Without symbols, for a terminal."""
        return f"{self.name}, {self.extent}" if self.eps is None else f"{self.name} {radius(self.eps)}"

    @property
    def order(self) -> tuple[str, float]:
        return self.name, inf if self.eps is None else self.eps


def one_line(text: str, limit: int | None = None) -> str:
    """Without control characters, which break a table's line or an SVG file, and cut in the middle to `limit`."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if limit is None or len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) + 1 :]}"


def typeset(text: str) -> str:
    """With the norms' symbols as TeX formulas."""
    return re.sub("|".join(_TEX), lambda match: _TEX[match[0]], text)


def listed(names: Sequence[str], most: int = 3) -> str:
    *first, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(first)} and {last}" if first else last


def percent(fraction: float, n: int) -> str:
    """With the decimals that tell one image in `n` from none."""
    return f"{100 * fraction:.{max(1, len(str(n - 1)) - 2)}f}"


def wilson(fraction: float, n: int) -> str:
    return "[{}, {}]".format(*(percent(end, n) for end in interval(round(fraction * n), n)))


def points(share: float) -> str:
    """An estimate from a sample, which has no decimals to give."""
    return "<1" if 0 < share < 0.01 else f"{100 * share:.0f}"


def p_value(p: float) -> str:
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def radius(eps: float) -> str:
    levels = round(eps * 255, 6)
    return f"{levels:g}/255" if round(levels, 2) == levels and round(eps, 4) != eps else f"{eps:g}"


def length(value: float, in_levels: bool = False) -> str:
    """A measured norm; `in_levels` writes it as k/255."""
    if in_levels and 0 < value < inf:
        return f"{255 * value:.3g}/255"
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
