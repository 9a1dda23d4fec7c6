"""What a job function is handed: its folder, its device, its Trainer and the guard on earlier work."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from tracenorm.cli.jobs import devices, record, sweep
from tracenorm.cli.jobs.cells import FAILED
from tracenorm.files import atomic_write

if TYPE_CHECKING:
    import torch
    from pytorch_lightning import Trainer

    from tracenorm.cli.loggers.tracking import Tracker

log = logging.getLogger(__name__)

JobFunction = Callable[[DictConfig, "Job"], None]


class Job:
    """One run, or one cell of a sweep."""

    device: "torch.device"

    def __init__(self, program: str, command: str, cfg: DictConfig) -> None:
        self.program, self.command, self.cfg = program, command, cfg
        self.hydra = HydraConfig.get()
        self.folder = Path(self.hydra.runtime.output_dir)
        self.in_sweep = sweep.is_sweep(self.hydra)
        self.is_first = devices.is_first_rank()
        self.finished = False
        self._record: record.Record | None = None
        self._tracker: Tracker | None = None
        self._held = ExitStack()
        self._reported_at = -math.inf

    def run(self, function: JobFunction) -> None:
        devices.check_share(self.cfg, self.in_sweep, sweep.ranks_provided(self.hydra))
        workers, locks = sweep.neighbours(self.hydra)
        if self.in_sweep and "trainer" in self.cfg:  # The sweep shows one display for all its jobs.
            OmegaConf.update(self.cfg, "trainer.enable_progress_bar", False, force_add=True)
        with self._held:
            self.device = self._held.enter_context(devices.share(self.cfg, workers, locks))
            function(self.cfg, self)
            if self.is_first and self._record:
                self._finish(self._record)

    def claim(self, ignore: Sequence[str] = (), **fingerprints: Any) -> None:
        """Make the folder this work's own, or raise InputError if it holds other work. Sets `finished`.

        The work is the config without the keys in `ignore`, plus `fingerprints` of the weights and the data.
        """
        settings = cast(dict[str, Any], OmegaConf.to_container(self.cfg, resolve=True))
        work = {"program": self.program} | record.describe({"fingerprint": fingerprints})
        work |= record.describe(settings, (*record.INCIDENTAL, *ignore))
        if not self.is_first:
            found = record.Record.read(self.folder)
            self.finished = found is not None and not found.differences(work) and found.finished(self.folder)
            return
        # A cell outwaits its twin from an earlier submission, which may still be running on the cluster.
        self._held.enter_context(record.occupy(self.folder, patience=-1 if self.in_sweep else 2))
        self._record = record.claim(self.folder, record.Record(work, list(self.hydra.overrides.task)))
        self.finished = self._record.finished(self.folder)
        if self.finished:
            log.info("Already finished: %s", self.folder)
        else:
            self._begin(self._record, settings)
        if self.cfg.logger.name == "wandb" and not self._record.wandb_sent:
            from tracenorm.cli.loggers.tracking import Tracker

            top = sweep.top_folder(self.hydra) if self.in_sweep else None
            self._tracker = self._held.enter_context(Tracker(self.program, self.folder, top, self._record, settings))

    def trainer(self, **arguments: Any) -> "Trainer":
        """A Trainer from `cfg.trainer` and `arguments`, on this job's devices and with its logger."""
        from tracenorm.cli.jobs.trainers import build_trainer
        from tracenorm.cli.loggers.curves import Curves

        curves = Curves(self.folder, self._send_point)
        return build_trainer(self.cfg.trainer, self.device, logger=curves, default_root_dir=self.folder, **arguments)

    def report_progress(self, share: float) -> None:
        """Tell the sweep, if there is one, what share of this job is done. It may be called at every step."""
        if self.in_sweep and self.is_first and time.monotonic() > self._reported_at + 1:
            self._reported_at = time.monotonic()
            sweep.cell_of(self.hydra).report_progress(share)

    def _send_point(self, point: dict[str, float]) -> None:
        if self._tracker:
            self._tracker.send_point(point)

    def _begin(self, claimed: record.Record, settings: dict[str, Any]) -> None:
        for leftover in self.folder.rglob(".*.partial"):
            leftover.unlink()
        claimed.products, claimed.wandb_sent = None, False
        claimed.write(self.folder)
        for name, content in (("config", settings), ("overrides", claimed.overrides)):
            with atomic_write(self.folder / ".hydra" / f"{name}.yaml") as file:
                file.write(OmegaConf.to_yaml(content).encode())

    def _finish(self, claimed: record.Record) -> None:
        if not self.finished:
            claimed.products = record.products(self.folder)
            claimed.write(self.folder)
        (self.folder / FAILED).unlink(missing_ok=True)
        # Only now, so that nothing W&B does can cost the results.
        if self._tracker:
            self._tracker.send_results()
