"""One run of tracenorm-train: from the config to a defence, and on to its checkpoints."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.callbacks import LambdaCallback

from tracenorm.cli.attack_config import build_suite
from tracenorm.cli.jobs.job import Job
from tracenorm.data import prepare
from tracenorm.data.module import ImageDataModule
from tracenorm.errors import InputError
from tracenorm.evaluation.callback import AttackCallback
from tracenorm.models.checkpoint import describe
from tracenorm.models.menet import MENet
from tracenorm.models.saved import read_saved
from tracenorm.models.sources import explained
from tracenorm.training import AtomicCheckpointIO, Checkpoints, Optimization, moving_average, speed_up

log = logging.getLogger(__name__)

_NOT_ARGUMENTS = ("name", "_target_", "averaging", "menet", "attack", "attack_defaults", "steps")
_UNUSABLE = ("The defence's or the optimiser's settings are not usable", "correct the option")


def fit(cfg: DictConfig, job: Job) -> None:
    settings = cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
    seed, defense = settings["seed"], settings["defense"]
    _require_whole("seed", seed, range(2**32))
    _require_whole("trainer.max_epochs", settings["trainer"]["max_epochs"], range(1, 2**32))
    seed_everything(seed, verbose=False)
    with explained(*_UNUSABLE):
        menet = MENet(**_given(defense["menet"])).describe() if defense.get("menet") else None
    start = settings["checkpoint"]
    model, data = prepare(settings.get("model"), settings["data"], start, training=True, seed=seed, menet=menet)

    if not any(weight.requires_grad for weight in model.module.parameters()):
        raise InputError("The model has no weights to train; return a module that is not frozen from model.factory.")
    for key in data.config.keys() & {"eps", "step_size"}:  # so that the folder records those that the model chose
        OmegaConf.update(cfg, f"data.{key}", data.config[key], merge=False)

    options = {key: value for key, value in defense.items() if key not in _NOT_ARGUMENTS}
    attacks = _attacks(defense, data.config, seed) if "attack" in defense else []
    with explained(*_UNUSABLE):
        optimization = Optimization(**_given({"schedule": settings["schedule"]} | data.config["optimizer"]))
        arguments = _given(options | {"attacks": attacks or None, "optimization": optimization, "seed": seed})
        module = get_class(defense["_target_"])(model.module, **arguments)

    # The defence is recorded as it ran, with Python's defaults and the data's radii filled in.
    recorded = {"name": defense["name"], "seed": seed, "averaging": defense["averaging"]}
    recorded |= {key: getattr(module, key, value) for key, value in options.items()}
    recorded["attacks"] = [{"name": type(attack).__name__} | attack.describe() for attack in attacks]
    header = describe(model, recorded, data.config, data.info)
    checkpoints = Checkpoints(job.folder / "checkpoints", {"tracenorm": header})
    # The monitor comes first, to finish its epoch before the averaged weights are swapped out again.
    callbacks = [*_monitor(settings["monitor"], data.config, seed), checkpoints]
    callbacks.append(LambdaCallback(on_train_batch_end=lambda *_: job.report_progress(module.progress)))
    if defense["averaging"] is not None:
        callbacks.append(moving_average(defense["averaging"], job.device))

    fastest = speed_up(model.module, data.info.shape, job.device)
    precision = settings["trainer"]["precision"] or fastest
    trainer = job.trainer(callbacks=callbacks, plugins=[AtomicCheckpointIO()], precision=precision)
    job.claim(
        ignore=("checkpoint",),
        weights=model.weights_digest(),
        code=model.code,
        data=data.fingerprint(),
        attacks=recorded["attacks"],
    )
    if not job.finished:
        # Reading it here turns a damaged file into a one-line error.
        resumed = read_saved(checkpoints.last).path if checkpoints.last.exists() else None
        trainer.fit(module, datamodule=ImageDataModule(data), ckpt_path=resumed, weights_only=True)
    if job.is_first and checkpoints.best.exists():
        score = read_saved(checkpoints.best).content["callbacks"][checkpoints.state_key]["best_score"]
        measure = "robust validation accuracy" if module.validation else "validation accuracy"
        log.info("%s (%s)", checkpoints.best, f"{measure} {score:.1%}" if score >= 0 else "not validated")


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _require_whole(name: str, value: Any, allowed: range) -> None:
    if not isinstance(value, int) or value not in allowed:
        raise InputError(f"{name}={value} is not usable; give a whole number from {allowed[0]} to {allowed[-1]}.")


def _attacks(defense: dict[str, Any], data: Mapping[str, Any], seed: int) -> list[Any]:
    """One attack for each member and radius. What it leaves null comes from the defence."""
    config = defense["attack"]
    for member in filter(None, config["members"].values() if "members" in config else [config]):
        defaults = {"steps": defense.get("steps")} | (defense.get("attack_defaults") or {}).get(member.get("name"), {})
        member |= {key: value for key, value in defaults.items() if member.get(key, "absent") is None}
    suite = build_suite(config, data, seed, transfer=False)
    return [replace(attack, eps=eps) for key, attack in suite.attacks.items() for eps in suite.radii.get(key, [None])]


def _monitor(config: dict[str, Any], data: Mapping[str, Any], seed: int) -> list[Callback]:
    if "attack" not in config:
        return []
    suite = build_suite(config.pop("attack"), data, seed, transfer=False)
    return [AttackCallback(suite.attacks, radii=suite.radii, network="model", **config)]
