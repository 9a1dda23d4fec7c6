"""Running one cell of a sweep so that its failure, of whatever kind, stays its own."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path

from tracenorm.cli.failures import end_with, report
from tracenorm.cli.jobs.devices import is_first_rank
from tracenorm.files import atomic_write


def run_cell(work: Callable[[], None], outcome: Path) -> None:
    """Do the work and leave its error, or nothing, in the file `outcome`."""
    if not _can_fork():
        _attempt(work, outcome)
        return
    # In a process of its own, a crash or the out-of-memory killer takes one cell, where joblib would abort them all.
    child = multiprocessing.get_context("fork").Process(target=_attempt, args=(work, outcome, os.getpid()))
    child.start()
    try:
        child.join()
    finally:
        child.terminate()
        child.join(5)
        child.kill()
    if child.exitcode:
        _note(outcome, f"Its process ended with status {child.exitcode} (-9 often means too little memory).")


@cache
def _can_fork() -> bool:
    """A fork is safe only before torch has started threads or CUDA. It spares each cell seconds of imports."""
    if sys.platform != "linux" or "torch" in sys.modules:
        return False
    import_module("pytorch_lightning")
    return True


def _attempt(work: Callable[[], None], outcome: Path, parent: int | None = None) -> None:
    if parent:
        end_with(parent)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's call to requeue, which the parent answers
    try:
        work()
    except Exception as error:
        _note(outcome, report(error))
    else:
        _note(outcome, "")


def _note(outcome: Path, error: str) -> None:
    if is_first_rank():
        with atomic_write(outcome) as file:
            file.write(error.encode(errors="backslashreplace"))
