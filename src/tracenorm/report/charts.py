"""Charts: the summary's bars, accuracy against radius and against steps, and the spectra of perturbations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracenorm.report.canvas import COLOURS, Drawing, chart, formula, legend
from tracenorm.report.ranking import robustness
from tracenorm.report.study import Checkpoint, Score, grouped
from tracenorm.report.summary import Summary
from tracenorm.report.wording import UNTRUSTED, Threat, one_line
from tracenorm.results import WORST_CASE, Examples, Row, accuracy_curve, interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Curves often coincide, at 0% above all. Each later one has gaps and a hollow mark through which the earlier ones show.
_DASHES = ("-", (0, (4, 2.5)), (0, (6, 2, 1.5, 2)), (3, (3, 4.5)), (0, (9, 3)))
_MARKERS = "os^Dv<>phP"


class Curve(NamedTuple):
    label: str
    x: Sequence[float]  # empty for a minimal-norm attack, whose one score holds every radius
    scores: Sequence[Score]

    @property
    def trusted(self) -> np.ndarray:
        return np.array([score.row.trusted for score in self.scores])


def _sources(curves: Sequence[Curve]) -> list[Row]:
    return [row for curve in curves for score in curve.scores for row in score.sources]


def _in_parts(curves: Sequence[Curve]) -> list[Sequence[Curve]]:
    """As many to a chart as there are colours."""
    return [curves[start : start + len(COLOURS)] for start in range(0, len(curves), len(COLOURS))]


def _curves(label: str, points: Sequence[tuple[Threat, Score]]) -> Iterator[Curve]:
    """A staircase from the score at any distance, and a line through the others if there are several."""
    yield from (Curve(label, [], [score]) for threat, score in points if threat.eps is None)
    if len(fixed := {threat.eps: score for threat, score in points if threat.eps is not None}) > 1:
        yield Curve(label, list(fixed), list(fixed.values()))


def radius_charts(summary: Summary) -> Iterator[Drawing]:
    """For each threat model, the models' strongest results side by side; then each model's attacks."""
    several, threats = len(summary.checkpoints) > 1, dict.fromkeys(Threat(t.name, None) for t in summary.threats)
    charts: list[tuple[Threat, str, list[Curve]]] = []
    for threat in threats if several else ():
        curves = []
        for checkpoint in summary.checkpoints:
            points = [item for item in checkpoint.strongest.items() if item[0].name == threat.name]
            curves += list(_curves(checkpoint.name, points))[:1]
        charts.append((threat, "", curves))
    for threat in threats:
        for checkpoint in summary.checkpoints:
            own = [
                (setting, score) for setting, score in checkpoint.scores.items() if setting.threat.name == threat.name
            ]
            attacks = grouped(own, lambda item: item[0].name)
            if len(attacks) == 2:  # The worst case over one attack only repeats it.
                attacks.pop(WORST_CASE, None)
            if len(attacks) > 1 or not several:
                curves = [c for name, each in attacks.items() for c in _curves(name, [(s.threat, x) for s, x in each])]
                charts.append((threat, f", {checkpoint.name}", curves))
    for threat, whose, curves in charts:
        for part in _in_parts(curves):
            paint = partial(_paint_radii, part, threat, summary.in_levels(threat))
            yield Drawing(f"{summary.data}, {threat.symbol}{whose}", paint, _sources(part))


def step_charts(summary: Summary) -> Iterator[Drawing]:
    found = []
    for checkpoint in summary.checkpoints:
        counted = [item for item in checkpoint.attacks.items() if item[0].steps]
        for setting, points in grouped(counted, lambda item: item[0]._replace(steps=None)).items():
            if len(points) > 1:
                label = f"{checkpoint.name}: {setting.name}" if len(summary.checkpoints) > 1 else setting.name
                found.append(
                    (setting.threat, Curve(label, [s.steps or 0 for s, _ in points], [score for _, score in points]))
                )
    for threat, members in grouped(found, lambda item: item[0]).items():
        for part in _in_parts([curve for _, curve in members]):
            yield Drawing(f"{summary.data}, {threat.label}", partial(_paint_steps, part), _sources(part))


def _paint_radii(curves: Sequence[Curve], threat: Threat, in_levels: bool, figure: Figure) -> None:
    axes = _paint_curves(curves, figure, from_clean=True)
    axes.set_xlim(0, 1.03 * max(map(_reach, curves)) or 1)
    axes.set_xlabel(formula(f"Radius ε, {one_line(threat.symbol, 44)}"), parse_math=True)
    if in_levels:
        axes.locator_params("x", nbins=6, steps=[1, 2, 4, 8, 10])
        ticks = axes.xaxis.get_major_locator().tick_values(0, end := 255 * axes.get_xlim()[1])
        axes.set_xticks(ticks[ticks <= end] / 255, [f"{k:g}/255" if k else "0" for k in ticks[ticks <= end]])


def _reach(curve: Curve) -> float:
    """The largest radius worth showing: a few far images must not squeeze the rest of a staircase."""
    if curve.x:
        return curve.x[-1]
    radii = accuracy_curve(curve.scores[0].row).radii
    return float(min(1.05 * radii[-1], 1.5 * np.quantile(radii, 0.9)))


def _paint_steps(curves: Sequence[Curve], figure: Figure) -> None:
    axes = _paint_curves(curves, figure, from_clean=False)
    axes.set(xlabel="Steps", xscale="log")
    axes.locator_params("x", subs=(1, 2, 5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def _paint_curves(curves: Sequence[Curve], figure: Figure, from_clean: bool) -> Any:
    labels = [one_line(curve.label, 48) + ("" if curve.trusted.all() else f" ({UNTRUSTED})") for curve in curves]
    axes, handles = chart(figure, labels, "Accuracy (%)"), []
    for i, (curve, colour) in enumerate(zip(curves, COLOURS, strict=False)):
        dashes = _DASHES[i % len(_DASHES)] if curve.trusted.all() else (0, (0.8, 1.6))
        line = {"color": colour, "linestyle": dashes, "linewidth": 1.5}
        band = {"color": colour, "alpha": min(0.14, 0.4 / len(curves)), "linewidth": 0}
        if curve.x:
            x, trusted, (y, low, high) = _points(curve, from_clean)
            marks = {
                "marker": _MARKERS[i],
                "markersize": 6.5 - 0.3 * i,
                "fillstyle": "none",
                "markevery": list(trusted),
            }
            handles += axes.plot(x, y, clip_on=False, **marks, **line)
            axes.plot(x[~trusted], y[~trusted], "x", color=colour, clip_on=False)
            axes.fill_between(x, low, high, where=trusted, **band)
        else:
            stairs = accuracy_curve(curve.scores[0].row)
            x = np.append(stairs.radii, max(stairs.radii[-1], 1.03 * max(map(_reach, curves))))  # it stays level
            y, low, high = (100 * np.append(each, each[-1]) for each in stairs[1:])
            handles += axes.step(x, y, where="post", **line)
            if curve.trusted.all():
                axes.fill_between(x, low, high, step="post", **band)
    axes.set_ylim(-3, 103)
    legend(figure, handles, labels)
    return axes


def _points(curve: Curve, from_clean: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, whether each point is trusted, and (3, N) percentages: the accuracy and the ends of its interval."""
    rows = [score.row for score in curve.scores]
    x, trusted, figures = list(curve.x), list(curve.trusted), [_robust(row) for row in rows]
    if from_clean and x[0] > 0:
        x, trusted, figures = [0, *x], [True, *trusted], [_clean(rows[0]), *figures]
    return np.array(x), np.array(trusted), 100 * np.array(figures).T


def _clean(row: Row) -> tuple[float, float, float]:
    return row.clean_accuracy, *interval(round(row.clean_accuracy * row.n), row.n)


def _robust(row: Row) -> tuple[float, float, float]:
    return row.robust_accuracy, row.ci_low, row.ci_high


def bar_chart(summary: Summary) -> Drawing:
    """Clean accuracy and the headline's worst cases, of as many of the most robust models as there are colours."""
    threats = [threat for threat in summary.headline_threats if threat.eps is not None]

    def strength(checkpoint: Checkpoint) -> float:
        return sum(robustness(score.row) for threat, score in checkpoint.strongest.items() if threat in threats)

    best = sorted(summary.checkpoints, key=strength, reverse=True)[: len(COLOURS)]
    title = f"Clean and worst-case accuracy, {summary.data}"
    title += f", the {len(best)} most robust models" if len(best) < len(summary.checkpoints) else ""
    return Drawing(title, partial(_paint_bars, [c for c in summary.checkpoints if c in best], threats), summary.rows)


def _paint_bars(checkpoints: Sequence[Checkpoint], threats: Sequence[Threat], figure: Figure) -> None:
    labels = [checkpoint.name for checkpoint in checkpoints]
    axes, width, handles = chart(figure, labels, "Accuracy (%)"), min(0.5, 0.8 / len(checkpoints)), []
    for i, (checkpoint, colour) in enumerate(zip(checkpoints, COLOURS, strict=False)):
        scores = checkpoint.strongest
        bars = [(0, _clean(checkpoint.clean), True)]
        bars += [(j, _robust(scores[t].row), scores[t].row.trusted) for j, t in enumerate(threats, 1) if t in scores]
        for group, figures, trusted in bars:
            x, (y, low, high) = group + (i - (len(checkpoints) - 1) / 2) * width, 100 * np.array(figures)
            look = {"color": colour} if trusted else {"fill": False, "hatch": "////", "edgecolor": colour, "lw": 0.6}
            bar = axes.bar(x, y, 0.9 * width, **look)
            handles += [bar] if group == 0 else []
            if trusted:
                axes.plot([x, x], [low, high], color="#222222", linewidth=0.8)
            if not trusted or len(bars) * len(checkpoints) <= 20:
                axes.text(
                    x, (high if trusted else y) + 1, f"{y:.0f}" if trusted else "?", ha="center", va="bottom", size=7
                )
    axes.set(xlim=(-0.5, len(threats) + 0.5), ylim=(0, 108), xticks=range(len(threats) + 1))
    texts = [formula(text) for text in ("clean", *(f"{one_line(t.symbol, 14)}\n{t.extent}" for t in threats))]
    axes.set_xticklabels(texts, parse_math=True)
    axes.tick_params("x", length=0)
    legend(figure, handles, labels)


def singular_values(examples: Examples) -> np.ndarray:
    """(K, min(H, W)): those of each perturbation, largest first, as the mean over its channels."""
    return np.linalg.svd(examples.adversarial.astype(float) - examples.clean, compute_uv=False).mean(1)


def paint_spectra(examples: Examples, figure: Figure) -> None:
    labels = [f"image {position}" for position in examples.position[: len(COLOURS)]]
    axes = chart(figure, labels, "Singular value of the difference")
    handles = [
        axes.plot(np.arange(1, len(values) + 1), values, ".-", color=colour, linewidth=1, markersize=4)[0]
        for values, colour in zip(singular_values(examples)[:, :64], COLOURS, strict=False)
    ]
    axes.set_xlabel("Index")
    axes.locator_params("x", nbins=6, integer=True)
    legend(figure, handles, labels)
