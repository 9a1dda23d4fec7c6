"""The one progress display of a sweep: a bar on a terminal, and a line for each finished job in a log."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tracenorm.cli.jobs.cells import FORKING, Cell


def status(done: int, total: int, share: float, seconds: float) -> str:
    """The line for a sweep that has done this `share` of its remaining work in these `seconds`."""
    text = f"{done} of {total} jobs done"
    if not 0 < share < 1:
        return text
    left = seconds * (1 - share) / share
    unit, length = ("s", 1) if left < 90 else ("min", 60) if left < 5400 else ("h", 3600)
    return f"{text}, about {max(1, round(left / length))} {unit} left"


@contextmanager
def showing_progress(cells: Sequence[Cell], pending: Sequence[Cell]) -> Iterator[None]:
    """Follow the cells. The time left comes from the `pending` ones, since those finished earlier take none."""
    columns = BarColumn(20), TextColumn("{task.description}")
    hidden = not sys.stdout.isatty()
    bar = Progress(
        *columns,
        console=Console(),
        auto_refresh=False,
        transient=True,
        disable=hidden,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(status(0, len(cells), 0, 0), total=1)
    began, stopped = time.monotonic(), threading.Event()

    def follow() -> None:
        shown = 0
        while not stopped.wait(0.5):
            done = sum(cell.outcome() is not None for cell in cells)
            share = sum(cell.progress() for cell in pending) / max(len(pending), 1)
            line = status(done, len(cells), share, time.monotonic() - began)
            with FORKING:
                bar.update(task, completed=share, description=line, refresh=True)
                if hidden and shown < done < len(cells):
                    print(line, flush=True)
            shown = done

    follower = threading.Thread(target=follow, daemon=True)
    with nullcontext() if hidden else bar:
        follower.start()
        try:
            yield
        finally:
            stopped.set()
            follower.join()
