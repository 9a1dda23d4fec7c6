"""A job's run on Weights & Biases. Imported only when the user chose logger=wandb."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from hydra.core.utils import env_override

from tracenorm.cli.jobs.record import Record
from tracenorm.cli.loggers import STEP
from tracenorm.cli.loggers.curves import read_curves
from tracenorm.errors import InputError
from tracenorm.results import read_results

log = logging.getLogger(__name__)


class Tracker:
    """A context that holds the run. After its first failure it warns once and sends nothing more."""

    def __init__(self, program: str, folder: Path, top: Path | None, record: Record, settings: dict[str, Any]) -> None:
        """`top` is the folder of the job's sweep, if it is in one."""
        self._program, self._folder, self._top = program, folder, top
        self._record, self._settings = record, settings
        self._options = settings["logger"]
        if self._options["mode"] not in (None, "online", "offline"):
            raise InputError(f"logger.mode={self._options['mode']} is unknown; use online or offline.")
        self._run: Any = None
        self._failed = self._complete = False
        self._held = ExitStack()

    def __enter__(self) -> "Tracker":
        # Left alone, wandb stages files in the home folder, and reports its own errors even when offline.
        store = str(self._folder / "wandb" / "store")
        defaults = {"WANDB_DATA_DIR": store, "WANDB_CACHE_DIR": store, "WANDB_ERROR_REPORTING": "false"}
        self._held.enter_context(env_override({key: os.environ.get(key, value) for key, value in defaults.items()}))
        is_new = self._record.wandb_id is None
        self._record.wandb_id = self._record.wandb_id or uuid4().hex[:12]
        self._record.write(self._folder)
        with self._guard():
            self._start()
            for point in read_curves(self._folder) if is_new else ():
                self.send_point(point)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._held, self._guard():
            import wandb

            try:
                if self._run:
                    self._close(succeeded=kind is None)
            finally:
                wandb.teardown()  # the next job in this process must find neither this run nor its folders
        if self._failed:
            self._record.wandb_id = None  # the next attempt starts a run that has no gaps
        self._record.wandb_sent = self._complete and not self._failed
        self._record.write(self._folder)

    def send_point(self, point: Mapping[str, float]) -> None:
        if not self._failed:
            with self._guard():
                self._run.log({STEP if key == "step" else key: value for key, value in point.items()})

    def send_results(self) -> None:
        if self._failed:
            return
        folder = self._folder
        with self._guard():
            if (folder / "results.csv").exists():
                from tracenorm.cli.loggers.panels import panels  # It imports wandb, which may fail like the rest.

                self._run.log(panels(read_results(folder)))
            if self._options["log_model"] and (folder / "checkpoints").exists():
                self._run.log_artifact(folder / "checkpoints", name=f"model-{self._run.id}", type="model")
            self._complete = True

    def _start(self) -> None:
        import wandb

        options, top = self._options, self._top and self._top.resolve()
        arguments: dict[str, Any] = {
            "id": self._record.wandb_id,
            "resume": "allow",
            "dir": self._folder,
            "name": " ".join(each for each in self._record.overrides if not each.startswith("logger"))[:120] or None,
            "group": options["group"] or (top and f"{top.name}-{sha256(bytes(top)).hexdigest()[:6]}"),
            "job_type": self._program,
            "config": self._settings,
            "settings": wandb.Settings(console="off", quiet=True),
        } | {key: options[key] for key in ("project", "entity", "tags")}
        mode = options["mode"] or os.environ.get("WANDB_MODE", "online")
        if mode == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    self._run = wandb.init(mode="online", **arguments)
            except wandb.Error as error:
                log.warning("W&B cannot be reached (%s); logging offline.", error)
        self._run = self._run or wandb.init(mode="disabled" if mode == "disabled" else "offline", **arguments)
        self._run.define_metric("*", step_metric=STEP)

    def _close(self, succeeded: bool) -> None:
        offline = self._run.offline
        self._run.finish(exit_code=int(not succeeded))
        if offline:
            attempts = sorted(map(str, self._folder.glob(f"wandb/offline-run-*-{self._record.wandb_id}")))
            log.info("W&B ran offline. To upload: wandb login && wandb sync %s", shlex.join(attempts))

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            log.warning("W&B failed (%s). Local results are unaffected; the same command sends them again.", error)
