"""From finished tallies to the rows of the results."""

import json
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tracenorm.evaluation.digests import digest, weights_digest
from tracenorm.evaluation.suite import Cell, Suite, searcher
from tracenorm.evaluation.tally import Tally
from tracenorm.results import Row, save_outcomes, summarise
from tracenorm.runtime import ReferenceModel


def write_rows(
    folder: Path,
    suite: Suite,
    cells: Sequence[Cell],
    tallies: Sequence[Tally],
    *,
    class_names: Sequence[str] = (),
    aim: str = "",
    **columns: Any,
) -> list[Row]:
    """Write each cell's outcomes, and give their rows. `aim` describes the targets; `columns` are the door's own."""
    rows = []
    for (member, attack, stem), tally in zip(cells, tallies, strict=True):
        assert tally.examples
        outcomes, described, path = tally.outcomes, attack.describe(), folder.resolve() / "outcomes" / f"{stem}.npz"
        save_outcomes(path, outcomes, tally.examples._replace(class_names=class_names))
        row = Row(
            **columns,
            **{key: described[key] for key in ("norm", "eps", "steps", "start", "seed")},
            **summarise(outcomes, norms=not attack.stops_early, minimal=attack.minimal),
            attack=suite.names[member],
            algorithm=type(searcher(attack)).__name__,
            threat=", ".join(filter(None, (described["norm"], aim))),
            seconds=round(tally.seconds, 3),
            trusted=tally.trusted,
            flags=" ".join(tally.flags),
            auto_gain=tally.auto_gain,
            random=tally.settings["random"],
            draws=tally.settings["draws"],
            images=digest(outcomes["index"], outcomes["label"], outcomes["checksum"]),
            settings=json.dumps(described | tally.settings, default=str),
            outcomes=str(path),
        )
        rows.append(row)
    return rows


def versions(device: torch.device) -> str:
    packages = ("tracenorm", "torch", "torchvision", "pytorch-lightning", "numpy")
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} {device.type}"
    return ", ".join(
        [*(f"{name} {version(name)}" for name in packages), f"python {platform.python_version()}", hardware]
    )


def model_columns(
    given: Any, model: ReferenceModel, logits: np.ndarray, device: torch.device, name: str = ""
) -> dict[str, Any]:
    """What a row says of a model that came from Python. `logits` are its `behaviour`."""
    kind = getattr(given, "__name__", type(given).__name__)
    weights = digest(np.array(weights_digest(model.module)), logits)
    return {"checkpoint": name or kind, "name": name, "model": kind, "weights": weights, "versions": versions(device)}
