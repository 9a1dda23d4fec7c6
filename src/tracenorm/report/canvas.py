"""Drawing with matplotlib, without pyplot and without touching the caller's settings."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracenorm.files import atomic_write
from tracenorm.report.wording import one_line, typeset
from tracenorm.results import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WARNING_COLOUR = "#b3261e"
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#666666", "#8c564b", "#9aa800"]
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with two dollar signs is not a formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "grid.color": "#e8e8e8",
    "svg.fonttype": "none",
    "svg.hashsalt": "tracenorm",
    "pdf.fonttype": 42,  # publishers refuse the default Type 3
}


@dataclass(frozen=True, eq=False)
class Drawing:
    """A figure that is drawn only when asked for."""

    title: str
    paint: Callable[[Figure], None]
    sources: Sequence[Row] = ()

    def render(self, kind: str) -> bytes:
        """As "png", "svg" or "pdf"."""
        # Half a second that the terminal need not wait for.
        from matplotlib import rc_context, rcParamsDefault
        from matplotlib.figure import Figure

        defaults = {key: value for key, value in dict.items(rcParamsDefault) if key != "backend"}
        with rc_context(defaults | _STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, file = Figure(), BytesIO()
            self.paint(figure)
            undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None, "Title": self.title}}.get(kind)
            figure.savefig(file, format=kind, dpi=150, metadata=undated)
        return file.getvalue()

    def save(self, path: str | Path) -> None:
        content = self.render(Path(path).suffix.removeprefix(".").lower() or "png")
        with atomic_write(path) as file:
            file.write(content)


def formula(text: str) -> str:
    """For a label with `parse_math`: a norm's symbol is typeset, and all else stays text."""
    return typeset(text.replace("$", r"\$"))


def chart(figure: Figure, labels: Sequence[str], up: str) -> Any:
    """Axes, with room under them for a legend of these labels."""
    legend = 0.19 * ceil(len(labels) / _legend_columns(labels)) + 0.08
    figure.set_size_inches(4.6, 2.55 + legend)
    axes = place(figure, 0.58, legend + 0.47, 3.8, 1.98)
    axes.set(ylabel=up, axisbelow=True)
    axes.grid(axis="y")
    return axes


def legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    # Matplotlib 3.9 leaves out a label that starts with an underscore.
    texts = [f" {one_line(label, 60)}" for label in labels]
    spacing = {"handlelength": 2.6, "handletextpad": 0.2, "columnspacing": 1, "borderaxespad": 0.1}
    figure.legend(
        handles, texts, loc="lower center", frameon=False, ncols=_legend_columns(labels), fontsize=8.5, **spacing
    )


def _legend_columns(labels: Sequence[str]) -> int:
    """As many as fit, should each hold one of the longest labels."""
    widths = accumulate(0.5 + 0.072 * size for size in sorted(map(len, labels), reverse=True))
    return max(1, sum(width <= 4.6 for width in widths))


def place(figure: Figure, left: float, bottom: float, width: float, height: float) -> Any:
    """Axes at a place given in inches. Automatic layout would draw everything twice."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))
