"""Each process's share of the machine: a device, and a number of threads."""

import os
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

# Each with whether it looks for parameters that get no gradient.
DDP_STRATEGIES = {"ddp": False, "ddp_find_unused_parameters_false": False, "ddp_find_unused_parameters_true": True}
BOUND_TASKS = (
    "Every rank must see all of its node's GPUs, and Slurm shows each task fewer; "
    "ask for them with --gpus-per-node (hydra.launcher.gpus_per_node), not with --gpus-per-task."
)


def cores() -> int:
    from joblib import cpu_count

    usable = cpu_count(only_physical_cores=True)
    return min(usable, int(os.environ.get("SLURM_CPUS_PER_TASK", usable)))


def gpus(cfg: DictConfig) -> tuple[str, int]:
    """The kind of GPU that `trainer.accelerator` allows on this machine, and how many there are of it."""
    asked = OmegaConf.select(cfg, "trainer.accelerator") or "auto"
    if asked not in ("auto", "gpu", "cuda", "mps"):
        return "cpu", 0
    import torch

    if asked != "mps" and torch.cuda.device_count():
        return "cuda", torch.cuda.device_count()
    # DDP does not run on Apple's device, so several ranks share the CPU.
    if asked != "cuda" and torch.backends.mps.is_available() and not _ddp_option(cfg):
        return "mps", 1
    return "cpu", 0


def slots(cfg: DictConfig) -> int:
    """How many jobs fit on this machine at once."""
    return gpus(cfg)[1] * cfg.jobs_per_gpu or max(1, cores() // (cfg.threads or 1))


def is_first_rank() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def slurm_starts_ranks() -> bool:
    if int(os.environ.get("SLURM_NTASKS", 1)) == 1:
        return False
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    # salloc sets the task count too. Lightning exempts its shell, but also the steps that srun starts from there.
    return SLURMEnvironment.detect() or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _ddp_option(cfg: DictConfig) -> str | None:
    """The trainer's first option that asks for DDP, as typed."""
    for key, single in (("devices", 1), ("num_nodes", 1), ("strategy", "auto")):
        if (value := OmegaConf.select(cfg, f"trainer.{key}")) not in (None, single):
            return f"trainer.{key}={value}"
    return None


def check_share(cfg: DictConfig, in_sweep: bool, ranks_provided: bool) -> None:
    """Refuse a share of the machine that cannot work."""
    for key, value in (("threads", 1 if cfg.threads is None else cfg.threads), ("jobs_per_gpu", cfg.jobs_per_gpu)):
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{key}={value} is not a whole number of at least 1; give one such as 2.")
    strategy = OmegaConf.select(cfg, "trainer.strategy") or "auto"
    if strategy not in ("auto", *DDP_STRATEGIES):
        raise InputError(f"trainer.strategy={strategy} is not supported; use auto or ddp.")
    # Lightning starts a rank by running the command again, which would run the whole sweep again.
    if in_sweep and not ranks_provided and (option := _ddp_option(cfg)):
        raise InputError(
            f"{option} cannot work in a sweep, where a job has one device and no DDP; drop -m, "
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
        (kind, available), workers = gpus(cfg), min(workers, slots(cfg))
        index = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        chosen = OmegaConf.select(cfg, "trainer.devices")
        if workers > 1:
            index = stack.enter_context(hold_slot(locks, slots(cfg))) % max(available, 1)
        elif OmegaConf.is_list(chosen) and index < len(chosen):
            index = chosen[index]
        if available and slurm_starts_ranks() and available < int(os.environ.get("SLURM_NTASKS_PER_NODE", index + 1)):
            raise InputError(BOUND_TASKS)
        if available and index not in range(available):
            raise InputError(f"trainer.devices={chosen} needs GPU {index}, but there are {available}; ask for fewer.")
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(cfg.threads or max(1, min(torch.get_num_threads(), cores() // workers)))
        if cfg.threads:  # Lightning divides the cores among DDP ranks unless this is set
            stack.enter_context(env_override({"OMP_NUM_THREADS": str(cfg.threads)}))
        yield _started(torch.device(kind, index)) if available else torch.device("cpu")


def _started(device: "torch.device") -> "torch.device":
    """torch counts GPUs without starting them, so an old driver or a busy card shows only at the first kernel."""
    import torch

    from tracenorm.models.sources import explained

    with explained(f"The GPU {device} cannot be used", "check the driver, or give trainer.accelerator=cpu"):
        if device.type == "cuda":
            torch.cuda.set_device(device)
        torch.ones(1, device=device)
    return device
