"""Line charts: accuracy against radius and against steps, and the singular values of perturbations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracenorm.report.canvas import Drawing, place
from tracenorm.report.study import Checkpoint, Score, Setting, grouped
from tracenorm.report.wording import UNTRUSTED, one_line
from tracenorm.results import WORST_CASE, Examples, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#666666")


class Curve(NamedTuple):
    checkpoint: Checkpoint
    name: str
    x: Sequence[float]
    scores: Sequence[Score]  # one for each x; or a single one of a minimal-norm attack, which holds every radius


def radius_charts(checkpoints: Sequence[Checkpoint]) -> Iterator[Drawing]:
    found = []
    for checkpoint in checkpoints:
        for setting, points in grouped(checkpoint.attacks.items(), lambda item: _any_radius(item[0])).items():
            radii = [each.eps for each, _ in points if each.eps is not None]
            if len(radii) != 1:
                found.append((setting.threat, Curve(checkpoint, setting.name, radii, [score for _, score in points])))
        # Worst cases over different sets of attacks would not lie on one curve.
        alike = grouped(checkpoint.worst.items(), lambda item: (item[0].threat, _attacks(item[1])))
        for (threat, attacks), points in alike.items():
            if len(points) > 1 and len(attacks) > 1:
                radii = [each.eps or 0.0 for each, _ in points]
                found.append((threat, Curve(checkpoint, WORST_CASE, radii, [score for _, score in points])))
    return _charts(found, "Radius")


def _any_radius(setting: Setting) -> Setting:
    return setting._replace(eps=None if setting.eps is None else 0.0)


def _attacks(score: Score) -> tuple[str, ...]:
    return tuple(sorted(row.attack for row in score.sources))


def step_charts(checkpoints: Sequence[Checkpoint]) -> Iterator[Drawing]:
    found = []
    for checkpoint in checkpoints:
        counted = [item for item in checkpoint.attacks.items() if item[0].steps]
        for setting, points in grouped(counted, lambda item: item[0]._replace(steps=None)).items():
            if len(points) > 1:
                steps = [each.steps or 0 for each, _ in points]
                found.append((setting.ball, Curve(checkpoint, setting.name, steps, [score for _, score in points])))
    return _charts(found, "Steps")


def _charts(found: Sequence[tuple[str, Curve]], axis: str) -> Iterator[Drawing]:
    """A chart for each threat. Where the curves are too many, one for each attack, with the worst cases first."""
    charts = []
    for (data, threat), members in grouped(found, lambda item: (item[1].checkpoint.data, item[0])).items():
        curves = [curve for _, curve in members]
        for part in grouped(curves, lambda curve: curve.name).values() if len(curves) > len(COLOURS) else [curves]:
            charts += [(f"{data}, {threat}", part[i : i + len(COLOURS)]) for i in range(0, len(part), len(COLOURS))]
    for title, curves in sorted(charts, key=lambda chart: chart[1][0].name != WORST_CASE):
        names, models = {curve.name for curve in curves}, {curve.checkpoint for curve in curves}
        if len(models) == 1:
            title, labels = f"{title}, {curves[0].checkpoint.name}", [curve.name for curve in curves]
        elif len(names) == 1:
            title, labels = f"{title}, {curves[0].name}", [curve.checkpoint.name for curve in curves]
        else:
            labels = [f"{curve.checkpoint.name}: {curve.name}" for curve in curves]
        sources: list[Row] = [row for curve in curves for score in curve.scores for row in score.sources]
        yield Drawing(title, partial(_paint_curves, curves, labels, axis), sources)


def _paint_curves(curves: Sequence[Curve], labels: Sequence[str], axis: str, figure: Figure) -> None:
    axes, handles, legend = _axes(figure, len(curves), axis, "Accuracy (%)"), [], []
    for curve, label, colour in zip(curves, labels, COLOURS, strict=False):
        rows = [score.row for score in curve.scores]
        trusted = np.array([row.trusted for row in rows])
        style = {"color": colour, "linestyle": "-" if trusted.all() else ":", "linewidth": 1.4}
        if curve.x:
            x, (y, low, high) = (
                np.array(curve.x),
                100 * np.array([(r.robust_accuracy, r.ci_low, r.ci_high) for r in rows]).T,
            )
            handles += axes.plot(x, y, marker="o", markersize=3.5, markevery=list(trusted), **style)
            axes.fill_between(x, low, high, where=trusted, color=colour, alpha=0.13, linewidth=0)
            axes.plot(x[~trusted], y[~trusted], "x", color=colour)
        else:
            handles += axes.step(*survival(curve.scores[0].outcomes), where="post", **style)
        legend.append(one_line(label, 52) + ("" if trusted.all() else f" ({UNTRUSTED})"))
    axes.set_ylim(-2, 102)
    if axis == "Steps":
        axes.set_xscale("log")
        axes.locator_params("x", subs=(1, 2, 5))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    _legend(figure, handles, legend)


def survival(outcomes: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Radii, and the accuracy in percent at each, from a minimal-norm attack's distances."""
    clean = outcomes["clean_correct"]
    distances = np.sort(outcomes["distance"][clean & ~outcomes["robust"]])
    radii = np.unique([0, *distances[np.isfinite(distances)]])
    return radii, 100 * (clean.sum() - np.searchsorted(distances, radii, side="right")) / len(clean)


def singular_values(examples: Examples) -> np.ndarray:
    """(K, min(H, W)): those of each perturbation, largest first, as the mean over its channels."""
    return np.linalg.svd(examples.adversarial.astype(float) - examples.clean, compute_uv=False).mean(1)


def paint_spectra(examples: Examples, figure: Figure) -> None:
    axes = _axes(figure, 2, "Index", "Singular value of the difference")
    spectra = singular_values(examples)[:, :64]
    handles = [
        axes.plot(np.arange(1, len(values) + 1), values, ".-", color=colour, linewidth=1, markersize=4)[0]
        for values, colour in zip(spectra, COLOURS, strict=False)
    ]
    axes.locator_params("x", nbins=6, integer=True)
    _legend(figure, handles, [f"image {position}" for position in examples.position[: len(handles)]], columns=3)


def _axes(figure: Figure, legend_lines: int, across: str, up: str) -> Any:
    legend = 0.19 * legend_lines + 0.1
    figure.set_size_inches(4.6, 2.9 + legend)
    axes = place(figure, 0.65, legend + 0.45, 3.8, 2.3)
    axes.set(xlabel=across, ylabel=up, axisbelow=True)
    axes.grid(axis="y")
    return axes


def _legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str], columns: int = 1) -> None:
    # Matplotlib 3.9 leaves out a label that starts with an underscore.
    labels = [f" {label}" for label in labels]
    figure.legend(handles, labels, loc="lower left", frameon=False, ncols=columns, fontsize=8.5, handletextpad=0.4)
