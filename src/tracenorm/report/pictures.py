"""Example images and the transfer heat map."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import ceil, sqrt
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tracenorm.report.canvas import WARNING_COLOUR, Drawing, place
from tracenorm.report.transfer import Matrix, matrices
from tracenorm.report.wording import UNTRUSTED, one_line, percent
from tracenorm.results import Examples, TransferRow

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_examples(examples: Examples, path: str | Path, title: str = "") -> None:
    """Save the clean images, the adversarial ones and their differences, in the format of the path's suffix."""
    Drawing(title, partial(paint_examples, examples, title=title)).save(path)


def draw_transfer(rows: Sequence[TransferRow], path: str | Path) -> None:
    """Save a heat map, for each attack and radius, of each target's accuracy on each source's examples."""
    Drawing("Transfer", partial(paint_transfer, list(matrices(rows)))).save(path)


def paint_examples(examples: Examples, figure: Figure, title: str = "") -> None:
    count, _, height, width = examples.clean.shape
    tile, top = 0.8 * min(2, max(0.5, height / width)), 0.35 if title else 0.05
    figure.set_size_inches(0.35 + 0.85 * max(count, 6), 3 * (tile + 0.24) + top)
    figure.suptitle(one_line(title, 76), y=1 - 0.1 / figure.get_figheight(), fontsize=9)
    axes = place(figure, 0, 0, *figure.get_size_inches())
    axes.set_axis_off()

    def name(label: int) -> str:
        return one_line(examples.class_names[label] if 0 <= label < len(examples.class_names) else str(label), 13)

    for i, (clean, adversarial) in enumerate(zip(examples.clean, examples.adversarial, strict=True)):
        delta = adversarial.astype(float) - clean
        peak, left = np.abs(delta).max(), 0.3 + 0.85 * i
        pictures = 0.5 + delta / (2 * peak or 1), adversarial, clean
        captions = f"±{peak:.2g}", name(examples.prediction[i]), name(examples.label[i])
        for level, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
            bottom, colour = 0.22 + level * (tile + 0.24), WARNING_COLOUR if level == 1 and examples.success[i] else "k"
            extent = left, left + 0.8, bottom, bottom + tile
            axes.imshow(_rgb(picture), extent=extent, interpolation="none" if width <= 120 else "antialiased")
            axes.text(left + 0.4, bottom - 0.04, caption, ha="center", va="top", fontsize=8, color=colour)
    for level, kind in enumerate(("difference", "adversarial", "clean")):
        axes.text(0.17, 0.22 + level * (tile + 0.24) + tile / 2, kind, rotation=90, ha="center", va="center")
    axes.set(xlim=(0, figure.get_figwidth()), ylim=(0, figure.get_figheight()))


def _rgb(image: np.ndarray) -> np.ndarray:
    """(H, W, 3) bytes. Any other number of channels than three is shown as their mean."""
    channels = image if len(image) == 3 else image.mean(0, keepdims=True).repeat(3, 0)
    return (255 * channels.astype(float).clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0)


def paint_transfer(panels: Sequence[Matrix], figure: Figure) -> None:
    names = [one_line(name, 28) for panel in panels for name in (panel.sources | panel.targets).values()]
    margin = 0.5 + 0.075 * max(map(len, names), default=0)
    size = max((len(names) for panel in panels for names in (panel.sources, panel.targets)), default=1)
    side, across = min(12, max(2.4, 0.7 * size)), ceil(sqrt(len(panels))) or 1
    down, pitch = ceil(len(panels) / across) or 1, (margin + side + 0.3, 0.7 * margin + side + 0.85)
    figure.set_size_inches(across * pitch[0], down * pitch[1])
    for i, panel in enumerate(panels):
        corner = i % across * pitch[0] + margin, (down - 1 - i // across) * pitch[1] + 0.7 * margin + 0.3
        axes, values = place(figure, *corner, side, side), np.full((len(panel.sources), len(panel.targets)), np.nan)
        for (source, target), cell in panel.cells.items():
            y, x = list(panel.sources).index(source), list(panel.targets).index(target)
            values[y, x] = cell.robust_accuracy if cell.trusted else np.nan
            text = percent(cell.robust_accuracy, cell.n) if cell.trusted else UNTRUSTED
            colour = WARNING_COLOUR if not cell.trusted else "white" if cell.robust_accuracy > 0.6 else "black"
            axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=min(9, 13 * side / size))
        axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        sources, targets = ([one_line(name, 28) for name in each.values()] for each in (panel.sources, panel.targets))
        axes.set_xticks(range(len(targets)), targets, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(sources)), sources)
        axes.set(xlabel="Accuracy (%) of", ylabel="Examples made for")
        axes.set_title(one_line(panel.title, 40), fontsize=9)
