"""Lightning's Trainer as a job needs it."""

import logging
import os
import signal
import warnings
from datetime import timedelta
from typing import Any, cast

import torch
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy, StrategyRegistry
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from tracenorm.cli.jobs.devices import DDP_STRATEGIES, slurm_starts_ranks
from tracenorm.errors import InputError
from tracenorm.models.sources import explained

# Ranks meet only after all their images, and one may draw far harder images than another. Lightning waits 30 minutes.
RANK_PATIENCE = timedelta(days=7)


def build_trainer(settings: DictConfig, device: torch.device, **given: Any) -> Trainer:
    typed = cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True))
    arguments = {key: value for key, value in typed.items() if value is not None} | given
    arguments.setdefault("devices", 1)  # Lightning would take every GPU
    arguments["inference_mode"] = False  # attacks need gradients in validation and test
    if arguments.get("accelerator", "auto") == "auto":
        arguments["accelerator"] = device.type
    if device.type == "cuda" and arguments["devices"] == 1:
        arguments["devices"] = [device.index]

    arguments["plugins"] = list(arguments.get("plugins", ()))
    for name, find_unused in DDP_STRATEGIES.items():  # Lightning looks its strategy up by name, `auto` too.
        StrategyRegistry.register(
            name, DDPStrategy, override=True, find_unused_parameters=find_unused, timeout=RANK_PATIENCE
        )

    # Lightning's SIGTERM handler exits with 0, and under DDP waits for a broadcast that no other rank joins.
    handler = signal.getsignal(signal.SIGTERM)
    starts = (f"on_{stage}_start" for stage in ("train", "validation", "test", "predict"))
    keep_handler = LambdaCallback(**dict.fromkeys(starts, lambda *_: signal.signal(signal.SIGTERM, handler)))
    arguments["callbacks"] = [*arguments.get("callbacks", ()), keep_handler]

    logging.getLogger("pytorch_lightning.utilities.rank_zero").setLevel(logging.WARNING)  # device lists and tips
    warnings.filterwarnings(
        "ignore", ".*(LeafSpec|`srun`|smaller than the logging interval|does not have many workers)"
    )
    try:
        if "TORCHELASTIC_RUN_ID" not in os.environ:  # Lightning detects torchrun
            arguments["plugins"].append(_environment())
        return Trainer(**arguments)
    except InputError:
        raise
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings ({error}); correct the trainer.* option.") from None


def _environment() -> ClusterEnvironment:
    if not slurm_starts_ranks():
        return LightningEnvironment()
    with explained("Lightning refuses this Slurm job", "ask Slurm for --ntasks-per-node, as many as trainer.devices"):
        # Requeueing is submitit's task; Lightning's own would save a checkpoint in the middle of an epoch.
        return SLURMEnvironment(auto_requeue=False)
