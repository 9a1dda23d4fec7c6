"""What an evaluation logs to Weights & Biases. The dashboard draws these keys."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np
import wandb

from tracenorm.report import as_html
from tracenorm.report.pictures import rgb
from tracenorm.report.study import Checkpoint, arrange, grouped
from tracenorm.report.summary import Summary, summaries
from tracenorm.report.wording import length
from tracenorm.results import Row, accuracy_curve, load_examples

MOST_EXAMPLES = 100


def panels(rows: Sequence[Row]) -> dict[str, Any]:
    checkpoints = arrange(rows)
    logged = {
        "answer": wandb.Html(f'<!doctype html><meta charset="utf-8">{as_html(rows)}', inject=False),
        "summary": _table([line for summary in summaries(checkpoints) for line in _findings(summary)]),
        "results": _table([{key: value for key, value in asdict(row).items() if key != "outcomes"} for row in rows]),
        "examples": list(islice(_examples(checkpoints), MOST_EXAMPLES)),
        "clean_accuracy": min(checkpoint.clean.clean_accuracy for checkpoint in checkpoints),
    }
    # A chart cannot show a flag, so a figure that the diagnostics distrust appears in the tables alone.
    fixed = (score.row for each in checkpoints for threat, score in each.strongest.items() if threat.eps is not None)
    if trusted := [row.robust_accuracy for row in fixed if row.trusted]:
        logged["robust_accuracy"] = min(trusted)
    for norm, curves in grouped(_curves(checkpoints), lambda curve: curve[0]).items():
        _, keys, xs, ys = zip(*curves, strict=True)
        logged[f"radius/{norm}"] = wandb.plot.line_series(
            list(xs), list(ys), list(keys), title=f"Robust accuracy, {norm}", xname="radius"
        )
    return logged


def _table(lines: Sequence[dict[str, Any]]) -> Any:
    return wandb.Table(columns=list(lines[0]), data=[list(line.values()) for line in lines])


def _findings(summary: Summary) -> Iterator[dict[str, Any]]:
    for checkpoint, threat, score, trust in summary.findings:
        row, fixed = score.row, threat.eps is not None
        yield {
            "model": checkpoint.name,
            "data": summary.data,
            "threat": threat.name,
            "eps": threat.eps,
            "clean_accuracy": checkpoint.clean.clean_accuracy,
            "worst_case": row.robust_accuracy if fixed else None,
            "median_distance": row.median_distance,
            "low": row.ci_low if fixed else row.median_low,
            "high": row.ci_high if fixed else row.median_high,
            "trust": trust.word,
            "why": " ".join(trust.reasons),
            "ranking": summary.rankings[threat].sentence if threat in summary.rankings else "",
        }


def _curves(checkpoints: Sequence[Checkpoint]) -> Iterator[tuple[str, str, list[float], list[float]]]:
    """The norm, a name, and the trusted accuracies against radius, from the clean one at radius 0."""
    for checkpoint in checkpoints:
        trusted = [(setting, score.row) for setting, score in checkpoint.attacks.items() if score.row.trusted]
        kinds = grouped(trusted, lambda item: (item[0].threat.name, item[0].name, item[1].eps is None))
        for (_, attack, minimal), members in kinds.items():
            rows, name = [row for _, row in members], f"{attack} on {checkpoint.name}"
            if minimal:
                curve = accuracy_curve(rows[0])
                yield rows[0].norm, name, curve.radii.tolist(), curve.accuracy.tolist()
            else:
                points = {0.0: rows[0].clean_accuracy} | {row.eps or 0.0: row.robust_accuracy for row in rows}
                yield rows[0].norm, name, list(points), list(points.values())


def _examples(checkpoints: Sequence[Checkpoint]) -> Iterator[Any]:
    for checkpoint in checkpoints:
        for setting, score in checkpoint.attacks.items():
            examples = load_examples(score.row.outcomes)
            if len(examples.clean):
                grid = np.block([list(examples.clean), list(examples.adversarial)])  # (C, 2 H, K W)
                distances = ", ".join(length(each) for each in np.asarray(examples.distance))
                caption = f"{checkpoint.name}: {setting.name}, {setting.threat.label}. Clean above, adversarial below"
                yield wandb.Image(rgb(grid), caption=f"{caption}, at distances {distances}")
