"""The progress bar of long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from tqdm import tqdm

DELAY = 2.0
"""Seconds of work after which the bar appears."""
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


@contextmanager
def progress_bar(
    total: int, shown: bool = True, report: Callable[[float], None] = lambda share: None
) -> Iterator[Callable[[str, int], None]]:
    """Gives an evaluator's `advance`. `total` is the number of images times the number of attacks.

    `report` hears of the share that is done, also where the bar is not shown.
    """
    redraws = sys.stderr.isatty() or "ipykernel" in sys.modules  # A log instead keeps each line.
    pace = {"delay": DELAY, "miniters": 0, "mininterval": 0.1 if redraws else 15}
    bar = tqdm(total=total, smoothing=0, leave=False, disable=not shown, bar_format=_FORMAT, **pace)
    done, finished = Event(), 0

    def advance(name: str, images: int) -> None:
        nonlocal finished
        images = min(images, total - finished)  # Among several processes, each takes its own pace for the others'.
        finished += images
        bar.set_description_str(name, refresh=False)
        bar.update(images)
        report(finished / total)

    def tick() -> None:
        # One chunk may take minutes, in which the bar must appear and its clock must run.
        while not done.wait(1):
            bar.update(0)

    clock = Thread(target=tick, daemon=True)
    with bar:
        clock.start()
        try:
            yield advance
        finally:
            done.set()
            clock.join()
