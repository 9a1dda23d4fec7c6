"""Each process's share of the machine: a device, and a number of threads."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf

from tracenorm.cli.startup import importing
from tracenorm.errors import InputError

if TYPE_CHECKING:
    import torch


def cores() -> int:
    from joblib import cpu_count

    usable = cpu_count(only_physical_cores=True)
    return min(usable, int(os.environ.get("SLURM_CPUS_PER_TASK", usable)))


def gpus(cfg: DictConfig) -> int:
    if OmegaConf.select(cfg, "trainer.accelerator", default="auto") not in ("auto", "gpu", "cuda"):
        return 0
    import torch

    return torch.cuda.device_count()


def slots(cfg: DictConfig) -> int:
    """How many jobs fit on this machine at once."""
    # Without a driver there is no GPU, and the sweep's parent need not import torch to learn it.
    on_gpus = gpus(cfg) * cfg.jobs_per_gpu if shutil.which("nvidia-smi") else 0
    return on_gpus or max(1, cores() // (cfg.threads or 1))


def is_first_rank() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def slurm_starts_ranks() -> bool:
    return int(os.environ.get("SLURM_NTASKS", 1)) > 1


def check_share(cfg: DictConfig, in_sweep: bool, ranks_provided: bool) -> None:
    """Refuse a share of the machine that cannot work."""
    for key, value in (("threads", 1 if cfg.threads is None else cfg.threads), ("jobs_per_gpu", cfg.jobs_per_gpu)):
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{key}={value} is not a whole number of at least 1; give one such as 2.")
    strategy = OmegaConf.select(cfg, "trainer.strategy") or "auto"
    if strategy not in ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false"):
        raise InputError(f"trainer.strategy={strategy} is not supported; use auto or ddp.")
    if in_sweep and not ranks_provided:
        # Lightning starts a rank by running the command again, which would run the whole sweep again.
        for key, single in (("devices", 1), ("num_nodes", 1), ("strategy", "auto")):
            if (value := OmegaConf.select(cfg, f"trainer.{key}")) not in (None, single):
                raise InputError(
                    f"trainer.{key}={value} cannot work in a sweep, where a job has one device and no DDP; drop -m, "
                    "spread the jobs with hydra/launcher=joblib, or use Slurm with hydra.launcher.tasks_per_node."
                )


@contextmanager
def hold_slot(folder: Path, total: int) -> Iterator[int]:
    """Wait for the first free one of `total` slots. Job number modulo `total` collides when jobs end out of order."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    for attempt in count():
        slot = attempt % total
        try:
            held = FileLock(folder / f"slot-{slot}.lock").acquire(blocking=False)
            break
        except Timeout:
            time.sleep(0.1 if slot == total - 1 else 0)
    with held:
        yield slot


@contextmanager
def share(cfg: DictConfig, workers: int, locks: Path) -> Iterator["torch.device"]:
    """Take a device and a share of the cores, as one of `workers` processes that keep their `locks` in one folder."""
    with importing():
        import torch

    with ExitStack() as stack:
        available, workers = gpus(cfg), min(workers, slots(cfg))
        index = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        chosen = OmegaConf.select(cfg, "trainer.devices")
        if workers > 1:
            index = stack.enter_context(hold_slot(locks, slots(cfg))) % max(available, 1)
        elif OmegaConf.is_list(chosen) and index < len(chosen):
            index = chosen[index]
        if available and index not in range(available):
            raise InputError(f"trainer.devices={chosen} needs GPU {index}, but there are {available}; ask for fewer.")
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(cfg.threads or max(1, min(torch.get_num_threads(), cores() // workers)))
        if cfg.threads:  # Lightning divides the cores among DDP ranks unless this is set
            stack.enter_context(env_override({"OMP_NUM_THREADS": str(cfg.threads)}))
        if available:
            torch.cuda.set_device(index)
        yield torch.device("cuda", index) if available else torch.device("cpu")
