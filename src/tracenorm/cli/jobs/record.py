"""job.json: which work a folder holds, and whether that work is finished."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tracenorm.errors import InputError
from tracenorm.files import atomic_write

RECORD = "job.json"
# These say where and how visibly work is done, not which work it is.
INCIDENTAL = (
    "hydra",
    "logger",
    "threads",
    "jobs_per_gpu",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.enable_progress_bar",
    "trainer.enable_model_summary",
    "trainer.log_every_n_steps",
)


@dataclass
class Record:
    work: dict[str, Any]  # settings and fingerprints, under dotted keys
    overrides: list[str]  # as typed; they let a sweep that has grown find its earlier cells
    products: list[str] | None = None  # the files that the finished work left
    wandb_id: str | None = None
    wandb_sent: bool = False
    format: int = 1

    @classmethod
    def read(cls, folder: Path) -> "Record | None":
        try:
            return cls(**json.loads((folder / RECORD).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise InputError(f"{folder / RECORD} is not a record of this version; choose another folder.") from None

    def write(self, folder: Path) -> None:
        with atomic_write(folder / RECORD) as file:
            file.write(json.dumps(asdict(self), indent=1).encode())

    def differences(self, work: Mapping[str, Any]) -> list[str]:
        """The keys in which `work` is other work. A setting that only one side knows counts as null on the other."""
        if self.work.get("program") == "train" and "fingerprint.code" not in self.work:
            work = _as_first_release(work, self.work)
        return [key for key in {**self.work, **work} if str(self.work.get(key)) != str(work.get(key))]

    def finished(self, folder: Path) -> bool:
        return self.products is not None and all((folder / name).exists() for name in self.products)


def _as_first_release(work: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Training's work without the fingerprints that the first release did not keep, so that its runs resume."""
    then, now = (each.get("fingerprint.attacks", []) for each in (stored, work))
    if len(then) == len(now):  # A newer setting that the user gives still differs under its own key.
        now = [{name: today.get(name) for name in earlier} for earlier, today in zip(then, now, strict=True)]
    return {**work, "fingerprint.code": None, "fingerprint.attacks": now}


def is_under(key: str, parents: Iterable[str]) -> bool:
    return any(key == parent or key.startswith((f"{parent}.", f"{parent}/")) for parent in parents)


def describe(settings: Mapping[Any, Any], ignore: Iterable[str] = ()) -> dict[str, Any]:
    """Nested settings under dotted keys, as they read back from JSON."""

    def leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
        if isinstance(node, dict):
            for name, child in node.items():
                yield from leaves(child, f"{key}.{name}" if key else name)
        elif not is_under(key, ignore):
            yield key, node

    return dict(leaves(json.loads(json.dumps(settings, default=str)), ""))


def products(folder: Path) -> list[str]:
    """What the work has written, two levels deep, as opposed to logs and book-keeping."""
    tops = [top for top in folder.iterdir() if top.name not in (RECORD, ".hydra", ".lock", "wandb")]
    paths = (path for top in tops for path in (top, *top.glob("*")) if path.suffix not in (".log", ".partial"))
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def claim(folder: Path, wanted: Record) -> Record:
    """The record to go on with: the folder's own if it is of the same work, `wanted` if there is nothing to lose."""
    found = Record.read(folder)
    remedy = "choose another folder, or delete this one"
    if found is None:
        if any((folder / name).exists() for name in ("results.csv", "checkpoints", "metrics.csv")):
            raise InputError(f"{folder} holds the results of other work; {remedy}.")
        return wanted
    changed = found.differences(wanted.work)
    if not changed:
        return found
    if products(folder):
        changes = "; ".join(f"{key} was {found.work.get(key)}, is {wanted.work.get(key)}" for key in changed[:3])
        raise InputError(f"{folder} holds different work ({changes}); {remedy}.")
    return wanted


@contextmanager
def occupy(folder: Path, patience: float = 2) -> Iterator[None]:
    """Keep other runs out of `folder`. The system frees the lock when its holder dies, however it dies."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=patience)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}; wait for it, or choose another folder.") from None
    with held:
        yield
