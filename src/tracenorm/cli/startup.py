"""Importing torch and Lightning, which is most of a short command's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off the libraries' objects, which never die. That nearly halves start and exit."""
    missing = {"torch", "pytorch_lightning"} - sys.modules.keys()
    gc.disable()
    try:
        yield
    finally:
        # Only after their first import: later, what an earlier job left behind would be kept for good.
        if missing & sys.modules.keys():
            gc.freeze()
        gc.enable()
