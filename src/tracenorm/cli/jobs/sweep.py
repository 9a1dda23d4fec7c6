"""A sweep as its parent process sees it: the plan of cells, their outcomes, and the merged results."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import count, product
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tracenorm.cli.failures import one_line_errors, report
from tracenorm.cli.jobs import devices
from tracenorm.cli.jobs.cells import FAILED, Cell
from tracenorm.cli.jobs.record import INCIDENTAL, RECORD, Record, is_under, occupy
from tracenorm.errors import InputError
from tracenorm.files import atomic_write

# Hydra tells a callback that a sweep starts, but not that it broke off. `run` holds this open around Hydra.
SCOPE = ExitStack()


class SweepStart(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with one_line_errors():  # Hydra would turn an exception into a warning
            SCOPE.enter_context(_sweep(config))


def defer_to_cells(argv: Sequence[str]) -> list[str]:
    """Make `-m attack=fwnucl,pgd attack.steps=5` work.

    Hydra first applies every single value to the group's default choice, which need not have that key.
    A sweep over one value reaches the cells alone.
    """
    words = [word for word in argv if "=" in word and not word.startswith(("-", "~"))]
    parsed = dict(zip(words, OverridesParser.create().parse_overrides(words), strict=True))
    swept = [override.key_or_group for override in parsed.values() if override.is_sweep_override()]
    deferred = {
        word: "{}=choice({})".format(*word.split("=", 1))
        for word, override in parsed.items()
        if not override.is_sweep_override() and is_under(override.key_or_group, swept)
    }
    return [deferred.get(word, word) for word in argv]


def is_sweep(hydra: Any) -> bool:
    return hydra.mode == RunMode.MULTIRUN


def launched_by(hydra: Any, launcher: str) -> bool:
    return is_sweep(hydra) and launcher in hydra.launcher._target_


def ranks_provided(hydra: Any) -> bool:
    return launched_by(hydra, "Slurm") and hydra.launcher.tasks_per_node * hydra.launcher.nodes > 1


def neighbours(hydra: Any) -> tuple[int, Path]:
    """How many of the sweep's jobs run on this machine at once, and the folder of their slots."""
    if not is_sweep(hydra):
        return 1, Path()
    return _plan(hydra)["workers"], _state(hydra)


def cell_of(hydra: Any) -> Cell:
    """The cell of the job that this config belongs to."""
    return Cell(_state(hydra), hydra.job.num, Path(hydra.runtime.output_dir))


def top_folder(hydra: Any) -> Path:
    return Path(hydra.runtime.cwd, hydra.sweep.dir)


def _state(hydra: Any) -> Path:
    return top_folder(hydra) / ".sweep"


def _plan(hydra: Any) -> dict[str, Any]:
    return json.loads((_state(hydra) / "plan.json").read_bytes())


OmegaConf.register_new_resolver("workers", lambda _root_: _plan(_root_.hydra)["workers"], replace=True)
OmegaConf.register_new_resolver("cell", lambda job, _root_: _plan(_root_.hydra)["folders"][job], replace=True)


@contextmanager
def _sweep(config: DictConfig) -> Iterator[None]:
    hydra, top = config.hydra, top_folder(config.hydra)
    devices.check_share(config, True, ranks_provided(hydra))
    if launched_by(hydra, "LocalLauncher"):
        raise InputError("submitit_local starts every job at once on one device; use hydra/launcher=joblib.")
    if ranks_provided(hydra) and hydra.launcher.gpus_per_task:
        raise InputError(devices.BOUND_TASKS)
    if (top / RECORD).exists() or ((top / "results.csv").exists() and not _state(hydra).exists()):
        raise InputError(f"{top} holds the results of other work; choose another folder, or delete this one.")
    grid = _grid(hydra)
    with occupy(top):
        for earlier in (*_state(hydra).glob("*.outcome"), *_state(hydra).glob("*.progress")):
            earlier.unlink()
        folders = _folders(top, grid)
        with atomic_write(_state(hydra) / "plan.json") as file:
            file.write(json.dumps({"workers": _workers(config, len(grid)), "folders": folders}).encode())
        cells = [Cell(_state(hydra), number, top / name) for number, name in enumerate(folders)]
        try:
            with _display(cells) if OmegaConf.select(config, "trainer.enable_progress_bar") else nullcontext():
                yield
        except Exception as error:
            # Slurm's launcher gives up at the first job that the cluster lost, while the others still run.
            if type(error).__module__.startswith("submitit"):
                _await_slurm(hydra)
            if not any(_state(hydra).glob("*.outcome")):
                raise
            report(error)
        _conclude(top, cells, grid)


def _display(cells: Sequence[Cell]) -> AbstractContextManager[None]:
    from tracenorm.cli.jobs.progress import showing_progress

    records = {cell: Record.read(cell.folder) for cell in cells}
    pending = [cell for cell, record in records.items() if not (record and record.finished(cell.folder))]
    return showing_progress(cells, pending)


def _grid(hydra: Any) -> list[tuple[str, ...]]:
    """Each job's overrides, in the order in which Hydra numbers the jobs."""
    typed = [*(f"{key}={value}" for key, value in (hydra.sweeper.params or {}).items()), *hydra.overrides.task]
    loader = GlobalHydra.instance().config_loader()
    choices = {}
    for override in OverridesParser.create(loader).parse_overrides(typed):
        key = override.get_key_element()
        if override.is_sweep_override() and not override.is_discrete_sweep():
            raise InputError(f"{override.input_line} has no list of values; give {key}=A,B or {key}=range(START,STOP).")
        swept = override.is_sweep_override()
        values = override.sweep_string_iterator() if swept else [override.get_value_element_as_str()]
        choices[key] = [f"{key}={value}" for value in values]
    return list(product(*choices.values()))


def _workers(config: DictConfig, jobs: int) -> int:
    if not launched_by(config.hydra, "Joblib"):
        return 1
    if OmegaConf.is_interpolation(config.hydra.launcher, "n_jobs") or config.hydra.launcher.n_jobs < 1:
        return min(jobs, devices.slots(config))
    return min(jobs, config.hydra.launcher.n_jobs)


def _folders(top: Path, cells: Sequence[Sequence[str]]) -> list[str]:
    """Number the cells. One that ran here before keeps its folder, so a grid can grow or change its order."""

    def identity(overrides: Sequence[str]) -> frozenset[str]:
        return frozenset(each for each in overrides if not is_under(each.lstrip("+~").split("=")[0], INCIDENTAL))

    records = {path.parent.name: Record.read(path.parent) for path in top.glob(f"*/{RECORD}")}
    earlier = {identity(record.overrides): name for name, record in records.items() if record}
    kept = [earlier.pop(identity(cell), None) for cell in cells]
    taken = set(kept)
    free = (name for name in map(str, count()) if name not in taken)
    return [name or next(free) for name in kept]


def _await_slurm(hydra: Any) -> None:
    from submitit import SlurmJob

    folder, began = hydra.launcher.submitit_folder, (_state(hydra) / "plan.json").stat().st_mtime
    for submitted in Path(folder).parent.glob("*/*_submitted.pkl"):
        if submitted.stat().st_mtime >= began:
            SlurmJob(folder, submitted.name.removesuffix("_submitted.pkl")).wait()


def _conclude(top: Path, cells: Sequence[Cell], grid: Sequence[Sequence[str]]) -> None:
    failures = []
    for cell, overrides in zip(cells, grid, strict=True):
        if cell.outcome() is None:
            cell.conclude("It did not finish.")
        if error := cell.outcome():
            failures.append(f"  #{cell.number} {' '.join(overrides)}: {error}")
    if not failures:
        print(f"All {len(cells)} jobs finished: {top}")
    try:
        _merge(top)
    finally:
        if failures:
            print(f"{len(failures)} of {len(cells)} jobs failed:", *failures, sep="\n", file=sys.stderr)
    if failures:
        raise SystemExit(1)


def _merge(top: Path) -> None:
    from tracenorm.results import merge_results, write_results

    folders = sorted((path.parent for path in top.rglob(RECORD)), key=lambda folder: (len(str(folder)), folder))
    if merge_results([folder for folder in folders if not (folder / FAILED).exists()], top):
        from tracenorm.cli.report import print_results
        from tracenorm.report import write_report

        print_results(top)
        write_report([top], top / "report.html")
        print(f"Report: {top / 'report.html'}")
    elif (top / "results.csv").exists():  # An earlier start's table must not stand for this one's.
        write_results(top, [])
        (top / "report.html").unlink(missing_ok=True)
