"""The folder of an evaluation: whose work it holds, and its tables, pictures and page."""

import atexit
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from tracenorm.errors import InputError
from tracenorm.evaluation.resuming import PROGRESS
from tracenorm.files import atomic_write
from tracenorm.report import draw_examples, draw_transfer, write_report
from tracenorm.results import Row, TransferRow, load_examples, read_results, write_results

RECORD, PAGE = "job.json", "report.html"
_SIGNS_OF_WORK = ("results.csv", "outcomes", "examples", PAGE, PROGRESS, "checkpoints", "metrics.csv", ".sweep")
_REMEDY = "choose another folder, or delete this one"


def publish(folder: Path, rows: Sequence[Row], transfer: Sequence[TransferRow] = (), page: bool = True) -> None:
    """Complete a results folder whose outcomes are written. The finished chunks go last, in case of a kill."""
    _draw(folder, rows, transfer)
    write_results(folder, rows, transfer)
    if page:
        write_report([folder / "results.csv"], folder / PAGE)
    shutil.rmtree(folder / PROGRESS, ignore_errors=True)


def is_published(folder: Path) -> bool:
    return (folder / "results.csv").exists() and (folder / PAGE).exists() and not (folder / PROGRESS).exists()


def require_unused(folder: Path) -> None:
    if any((folder / name).exists() for name in (RECORD, *_SIGNS_OF_WORK)):
        raise InputError(f"{folder} holds other work; {_REMEDY}.")


def require_current(folder: Path) -> None:
    """The same call must not hand back what a weaker attack or weaker checks once found."""
    if (folder / "results.csv").exists() and any(row.outdated for row in read_results(folder)):
        raise InputError(f"{folder} holds results of an earlier revision of the attacks or their checks; {_REMEDY}.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out, the command line's too."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}; wait for it, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}); choose another folder.") from None
    with held:
        yield


def claim(folder: Path, work: dict[str, Any], behaviour: np.ndarray) -> None:
    """Record `evaluate`'s work in the folder, or refuse it if it holds other work.

    `behaviour` is the model's output on a few images, which another device may round differently.
    """
    require_current(folder)
    work = json.loads(json.dumps({"program": "evaluate"} | work, default=str))
    if not any((folder / name).exists() for name in _SIGNS_OF_WORK) and _recorded(folder).get("program") == "evaluate":
        (folder / RECORD).unlink()  # That run left nothing to lose.
    if not (found := _recorded(folder)):
        require_unused(folder)
        with atomic_write(folder / RECORD) as file:
            file.write(json.dumps({"work": work | {"behaviour": behaviour.tolist()}, "overrides": []}).encode())
        return
    changed = [key for key in work if found.get(key) != work[key]]
    if not changed and not _alike(np.array(found["behaviour"]), behaviour):
        changed = ["behaviour of the model"]
    if changed:
        raise InputError(f"{folder} holds different work (other {changed[0]}); {_REMEDY}.")


def scratch() -> Path:
    """A new folder that lasts as long as the process, since rows may outlive the evaluation that gave them."""
    return Path(mkdtemp(dir=_scratch_root()))


@cache
def _scratch_root() -> str:
    root = mkdtemp(prefix="tracenorm-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def _recorded(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes())["work"])
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    finite = first[np.isfinite(first)]
    return np.allclose(first, second, rtol=0, atol=1e-4 * np.ptp(finite) if finite.size else 0, equal_nan=True)


def _draw(folder: Path, rows: Sequence[Row], transfer: Sequence[TransferRow]) -> None:
    for row in rows:
        title = f"{row.attack}, {row.norm}" + ("" if row.eps is None else f" {row.eps:.3g}")
        draw_examples(load_examples(row.outcomes), folder / "examples" / f"{Path(row.outcomes).stem}.png", title)
    if transfer:
        draw_transfer(transfer, folder / "transfer.png")
