"""Drawing with matplotlib, without pyplot and without touching the caller's settings."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tracenorm.files import atomic_write
from tracenorm.results import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WARNING_COLOUR = "#b3261e"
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


class Drawing(NamedTuple):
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


def place(figure: Figure, left: float, bottom: float, width: float, height: float) -> Any:
    """Axes at a place given in inches. Automatic layout would draw everything twice."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))
