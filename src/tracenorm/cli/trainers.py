"""Lightning's Trainer as a job needs it, and the logger that keeps its curves."""

import csv
import io
import logging
import os
import signal
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import torch
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from tracenorm.cli.devices import slurm_starts_ranks
from tracenorm.errors import InputError
from tracenorm.results.sheets import write_cells


def build_trainer(settings: DictConfig, device: torch.device, **given: Any) -> Trainer:
    typed = cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True))
    arguments = {key: value for key, value in typed.items() if value is not None} | given
    arguments.setdefault("devices", 1)  # Lightning would take every GPU
    arguments["inference_mode"] = False  # attacks need gradients in validation and test
    if arguments.get("accelerator", "auto") == "auto":
        arguments["accelerator"] = device.type
    if device.type == "cuda" and arguments["devices"] == 1:
        arguments["devices"] = [device.index]

    arguments["plugins"] = list(arguments.get("plugins", ()))
    if "TORCHELASTIC_RUN_ID" not in os.environ:  # Lightning detects torchrun
        # Requeueing is submitit's task; Lightning's own would save a checkpoint in the middle of an epoch.
        environment = SLURMEnvironment(auto_requeue=False) if slurm_starts_ranks() else LightningEnvironment()
        arguments["plugins"].append(environment)

    # Lightning's SIGTERM handler exits with 0, and under DDP waits for a broadcast that no other rank joins.
    handler = signal.getsignal(signal.SIGTERM)
    starts = (f"on_{stage}_start" for stage in ("train", "validation", "test", "predict"))
    keep_handler = LambdaCallback(**dict.fromkeys(starts, lambda *_: signal.signal(signal.SIGTERM, handler)))
    arguments["callbacks"] = [*arguments.get("callbacks", ()), keep_handler]

    logging.getLogger("pytorch_lightning.utilities.rank_zero").setLevel(logging.WARNING)  # device lists and tips
    warnings.filterwarnings(
        "ignore", ".*(LeafSpec|`srun`|smaller than the logging interval|does not have many workers)"
    )
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings ({error}); correct the trainer.* option.") from None


def read_curves(folder: Path) -> list[dict[str, float]]:
    path = folder / "metrics.csv"
    text = path.read_text() if path.exists() else ""
    whole_lines = text[: text.rfind("\n") + 1]  # a full disk can tear the last one
    return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(io.StringIO(whole_lines))]


class Curves(Logger):
    """One metrics.csv for all attempts at a job, where Lightning's CSV logger would start a file for each."""

    name, version = "", ""

    def __init__(self, folder: Path, forward: Callable[[dict[str, float]], None]) -> None:
        self._folder, self._forward = folder, forward
        self._columns: list[str] = []

    @property
    def save_dir(self) -> str:
        return str(self._folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The job keeps the whole config, of which these are a part."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step or 0} | {key: float(value) for key, value in metrics.items()}
        if row.keys() <= set(self._columns):
            with (self._folder / "metrics.csv").open("a", newline="") as file:
                csv.DictWriter(file, self._columns).writerow(row)
        else:
            self._rewrite(row)
        self._forward(row)

    def _rewrite(self, row: dict[str, float]) -> None:
        rows = [{**old, "step": int(old["step"])} for old in read_curves(self._folder)]
        marks = [(old["step"], old.keys()) for old in rows]
        if not self._columns and (row["step"], row.keys()) in marks:
            # A resumed job repeats its unfinished epoch, whose rows would otherwise stand twice.
            del rows[marks.index((row["step"], row.keys())) :]
        rows.append(row)
        self._columns = list(dict.fromkeys(key for each in rows for key in each))
        write_cells(self._folder / "metrics.csv", self._columns, (list(map(each.get, self._columns)) for each in rows))
