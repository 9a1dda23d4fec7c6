"""Running one cell of a sweep so that its failure, of whatever kind, stays its own."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from tracenorm.cli.failures import end_with, report
from tracenorm.cli.jobs.devices import is_first_rank
from tracenorm.files import atomic_write

FAILED = "failed.log"  # in a cell's folder, from a failure until the next success; the sweep leaves its rows out
FORKING = threading.Lock()  # Another thread holds it while it writes, or the child would inherit a locked stream.


@dataclass(frozen=True)
class Cell:
    """The files through which a job tells its sweep how it is doing, from whichever process or machine."""

    state: Path  # the sweep's own folder of such files
    number: int
    folder: Path

    def outcome(self) -> str | None:
        """Empty once the job has succeeded, its error once it has failed, and None until then."""
        path = self.state / f"{self.number}.outcome"
        return path.read_text(encoding="utf-8") if path.exists() else None

    def conclude(self, error: str) -> None:
        if not is_first_rank():
            return
        line = error.encode(errors="backslashreplace")
        with atomic_write(self.state / f"{self.number}.outcome") as file:
            file.write(line)
        if error and self.folder.is_dir():
            (self.folder / FAILED).write_bytes(line + b"\n")

    def progress(self) -> float:
        """The share of the job that is done."""
        if self.outcome() is not None:
            return 1.0
        path = self.state / f"{self.number}.progress"
        return float(path.read_text()) if path.exists() else 0.0

    def report_progress(self, share: float) -> None:
        with atomic_write(self.state / f"{self.number}.progress") as file:
            file.write(str(share).encode())


def run_cell(work: Callable[[], None], cell: Cell) -> None:
    """Do the work and leave its error, or nothing, as the cell's outcome."""
    if not _can_fork():
        _attempt(work, cell)
        return
    # In a process of its own, a crash or the out-of-memory killer takes one cell, where joblib would abort them all.
    child = multiprocessing.get_context("fork").Process(target=_attempt, args=(work, cell, os.getpid()))
    with FORKING:
        child.start()
    try:
        child.join()
    finally:
        child.terminate()
        child.join(5)
        child.kill()
    if child.exitcode:
        cell.conclude(f"Its process ended with status {child.exitcode} (-9 often means too little memory).")


@cache
def _can_fork() -> bool:
    """A fork is safe only before torch has started threads or CUDA. It spares each cell seconds of imports."""
    if sys.platform != "linux" or "torch" in sys.modules:
        return False
    import_module("pytorch_lightning")
    return True


def _attempt(work: Callable[[], None], cell: Cell, parent: int | None = None) -> None:
    if parent:
        end_with(parent)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's call to requeue, which the parent answers
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # and so it does Ctrl-C
    try:
        work()
    except Exception as error:
        cell.conclude(report(error))
    else:
        cell.conclude("")
