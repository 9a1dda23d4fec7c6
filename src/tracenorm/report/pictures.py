"""Example images and the transfer heat map."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import ceil, sqrt
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tracenorm.report.canvas import WARNING_COLOUR, Drawing, place
from tracenorm.report.transfer import Matrix, matrices
from tracenorm.report.wording import UNTRUSTED, Threat, length, one_line, percent
from tracenorm.results import Examples, Row, TransferRow, accuracy_curve, load_examples

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_examples(examples: Examples, path: str | Path, title: str = "") -> None:
    """Save the clean images, the adversarial ones and their differences, in the format of the path's suffix."""
    Drawing(title, partial(paint_examples, examples, title=title)).save(path)


def draw_transfer(rows: Sequence[TransferRow], path: str | Path) -> None:
    """Save a heat map, for each attack and radius, of each target's accuracy on each source's examples."""
    Drawing("Transfer", partial(paint_transfer, list(matrices(rows)))).save(path)


class Tile(NamedTuple):
    image: np.ndarray
    caption: str
    colour: str = "black"


def paint_examples(examples: Examples, figure: Figure, title: str = "", in_levels: bool = False) -> None:
    def name(label: int) -> str:
        return one_line(examples.class_names[label] if 0 <= label < len(examples.class_names) else str(label), 13)

    clean, adversarial, differences = [], [], []
    for i, delta in enumerate(examples.adversarial.astype(float) - examples.clean):
        clean.append(Tile(examples.clean[i], name(examples.label[i])))
        colour = WARNING_COLOUR if examples.success[i] else "black"
        adversarial.append(Tile(examples.adversarial[i], name(examples.prediction[i]), colour))
        peak = np.abs(delta).max()
        size = "" if examples.distance is None else f"‖δ‖={length(examples.distance[i], in_levels)}\n"
        size = size if examples.distance is None or np.isfinite(examples.distance[i]) else "not found\n"
        differences.append(Tile(0.5 + delta / (2 * peak or 1), f"{size}±{peak:.2g}"))
    _paint_tiles(figure, {"clean": clean, "adversarial": adversarial, "difference": differences}, 6, title)


def falling_radii(row: Row) -> dict[float, float]:
    """The radii at which 10%, 50% and 90% of the correctly classified images fall, as far as the attack got there."""
    curve = accuracy_curve(row)
    fallen = 1 - curve.accuracy / (curve.accuracy[0] or np.nan)
    reached = {share: curve.radii[fallen >= share - 1e-9] for share in (0.1, 0.5, 0.9)}
    return {share: float(radii[0]) for share, radii in reached.items() if len(radii)}


def resized(clean: np.ndarray, adversarial: np.ndarray, distance: float, norm: str, radius: float) -> np.ndarray:
    """The image with its perturbation brought from `distance` to `radius`."""
    delta = adversarial.astype(float) - clean
    if norm not in ("l0", "pixels"):
        return (clean + delta * radius / distance).clip(0, 1)
    # A count does not scale. The largest changes come first, and random places are flipped when those run out.
    sizes = np.abs(delta) if norm == "l0" else np.abs(delta).max(0, keepdims=True)
    places = np.lexsort((np.random.default_rng(0).random(sizes.size), -sizes.ravel()))[: round(radius)]
    chosen = np.isin(np.arange(sizes.size), places).reshape(sizes.shape)
    return np.where(chosen, np.where(sizes > 0, adversarial, clean < 0.5), clean)


def radii_drawing(title: str, row: Row, threat: Threat, in_levels: bool) -> Iterator[Drawing]:
    """One image at the `falling_radii`, if the attack fooled any of the examples."""
    examples, radii = load_examples(row.outcomes), falling_radii(row)
    distances = np.asarray(examples.distance)
    fooled = np.flatnonzero(examples.success & (distances > 0) & np.isfinite(distances))
    if not (radii and len(fooled)):
        return
    # The perturbation that needs the least resizing.
    i = min(fooled, key=lambda i: abs(distances[i] - np.median(list(radii.values()))))
    tiles = [Tile(examples.clean[i], "clean")]
    for share, radius in radii.items():
        image = resized(examples.clean[i], examples.adversarial[i], distances[i], threat.norm, radius)
        tiles.append(Tile(image, f"{share:.0%} fall\nε = {length(radius, in_levels)}"))
    yield Drawing(title, lambda figure: _paint_tiles(figure, {"": tiles}, 4), [row])


def _paint_tiles(figure: Figure, levels: Mapping[str, Sequence[Tile]], room: int, title: str = "") -> None:
    """A named line of pictures for each level, of a size at which `room` of them fill a line."""
    first = next(iter(levels.values()))
    height, width = first[0].image.shape[1:] if first else (1, 1)
    pitch, margin = 5.1 / room, 0.3 if any(levels) else 0.0
    across = pitch - 0.05
    up = across * min(2, max(0.5, height / width))
    figure.set_size_inches(
        margin + 0.05 + pitch * max(len(first), room), len(levels) * (up + 0.24) + (0.5 if title else 0.2)
    )
    figure.suptitle(one_line(title, 76), y=1 - 0.1 / figure.get_figheight(), fontsize=9)
    axes = place(figure, 0, 0, *figure.get_size_inches())
    axes.set_axis_off()
    for level, (name, tiles) in enumerate(reversed(list(levels.items()))):
        bottom = 0.4 + level * (up + 0.24)
        axes.text(0.17, bottom + up / 2, name, rotation=90, ha="center", va="center")
        for i, (image, caption, colour) in enumerate(tiles):
            left = margin + pitch * i
            extent = left, left + across, bottom, bottom + up
            axes.imshow(rgb(image), extent=extent, interpolation="none" if width <= 150 * across else "antialiased")
            axes.text(
                left + across / 2,
                bottom - 0.04,
                caption,
                ha="center",
                va="top",
                fontsize=7.5 if room > 4 else 10,
                color=colour,
            )
    axes.set(xlim=(0, figure.get_figwidth()), ylim=(0, figure.get_figheight()))


def rgb(image: np.ndarray) -> np.ndarray:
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
