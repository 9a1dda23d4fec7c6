"""A program that does as it is told, to test the wrapper apart from training and attacks."""

import errno
import json
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tracenorm.cli.program import run
from tracenorm.errors import InputError


def toy(cfg, job):
    import torch

    if cfg.act == "refuse":
        raise InputError("The input is bad;\nmend it.")
    job.claim(weights=os.environ.get("TOY_WEIGHTS", "a"))
    if job.finished:
        return
    seen = {"threads": torch.get_num_threads(), "device": str(job.device), "start": time.time()}
    if cfg.act == "fill":
        raise RuntimeError("as torch.save reports it") from OSError(errno.ENOSPC, "No space left on device")
    if cfg.act == "bug":
        raise ZeroDivisionError("a fault in the code")
    if cfg.act == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if cfg.act in ("terminate", "interrupt"):
        _terminate_in_fit(job, signal.SIGTERM if cfg.act == "terminate" else signal.SIGINT)
    if cfg.act == "warn":
        logging.getLogger(__name__).warning(b"\xe9cureuil".decode(errors="surrogateescape"))
    if cfg.act == "wait":
        (job.folder / "pid.log").write_text(str(os.getpid()))
        while not (job.folder / "go.log").exists():
            time.sleep(0.05)
    seen["sum"] = torch.ones(1 << 20, device=job.device).sum().item()
    (job.folder / "seen.json").write_text(json.dumps(seen | {"end": time.time()}))


def _terminate_in_fit(job, how):
    from pytorch_lightning.demos.boring_classes import BoringModel

    class Terminated(BoringModel):
        def on_train_batch_end(self, *_):
            os.kill(os.getpid(), how)

    job.trainer(max_epochs=2, enable_checkpointing=False).fit(Terminated())


def main(argv):
    run("toy", toy, ["--config-dir", str(Path(__file__).parent / "cli" / "toy_conf"), *map(str, argv)])


def fails(argv):
    """The exit status of a command that must not succeed."""
    with pytest.raises(SystemExit) as stop:
        main(argv)
    return stop.value.code


@contextmanager
def start(argv, program=__file__, **options):
    """A command in a process group of its own, which does not outlive the block."""
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    command = [sys.executable, program, *map(str, argv)]
    with subprocess.Popen(command, env=environment, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never came true")
        time.sleep(0.02)


if __name__ == "__main__":
    main(sys.argv[1:])
