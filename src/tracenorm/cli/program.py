"""The wrapper that turns a job function into a command.

def train(cfg: DictConfig, job: Job) -> None:
    from tracenorm.training import ...        # heavy imports stay inside, so that --help is quick

    job.claim(data=fingerprint)               # before anything is written to job.folder
    if not job.finished:
        job.trainer(callbacks=[...]).fit(...)

def main(argv: list[str] | None = None) -> None:
    run("train", train, argv)                 # conf/train.yaml lists `job` first among its defaults
"""

import os
import shlex
import sys
import warnings
from functools import cache, partial, update_wrapper

import hydra
from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf

from tracenorm.cli.failures import (
    TRACEBACKS,
    end_with,
    escape_unprintable,
    exit_on_sigterm,
    fresh_line,
    one_line_errors,
)
from tracenorm.cli.jobs import sweep
from tracenorm.cli.jobs.cells import run_cell
from tracenorm.cli.jobs.job import Job, JobFunction

_LEADER = "TRACENORM_LEADER"  # the process that the user started; joblib's workers and DDP's ranks inherit it

# The presets in conf/hydra/launcher carry the launchers' own names, which Hydra 1.3 supports with a warning.
warnings.filterwarnings("ignore", message=r"\s*'hydra/launcher/\w+' is validated against ConfigStore schema")
OmegaConf.register_new_resolver("fresh_line", lambda: fresh_line(sys.stdout), replace=True)


def run(name: str, function: JobFunction, argv: list[str] | None = None) -> None:
    """Run `function` once, or once per cell of a sweep, on conf/`name`.yaml. Any failure raises SystemExit."""
    original = sys.argv
    argv = original[1:] if argv is None else argv
    # Hydra names the job after the function's module.
    task = update_wrapper(partial(_task, name, function, shlex.join([f"tracenorm-{name}", *argv])), function)
    inherited = {_LEADER: str(os.getpid()), TRACEBACKS: os.environ.get("HYDRA_FULL_ERROR", "0")}
    environment = {key: os.environ.get(key, value) for key, value in inherited.items()}
    environment["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them
    try:
        with env_override(environment), one_line_errors(), exit_on_sigterm(), sweep.SCOPE:
            sys.argv = [original[0], *(sweep.defer_to_cells(argv) if {"-m", "--multirun"} & set(argv) else argv)]
            hydra.main("pkg://tracenorm.conf", name, version_base="1.3")(task)()
    finally:
        sys.argv = original


def _task(name: str, function: JobFunction, command: str, cfg: DictConfig) -> None:
    escape_unprintable()  # A launcher's worker has streams of its own.
    job = Job(name, command, cfg)
    leader = int(os.environ.get(_LEADER, os.getpid()))
    if leader != os.getpid() and not sweep.launched_by(job.hydra, "Slurm"):
        _follow(leader)
    if job.in_sweep:
        run_cell(partial(job.run, function), sweep.cell_of(job.hydra))
    else:
        with one_line_errors():  # before Hydra adds lines of its own
            job.run(function)


_follow = cache(end_with)  # a worker runs many jobs, and needs one watcher
