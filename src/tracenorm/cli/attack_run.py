"""One run of tracenorm-attack: check every input first, then evaluate model after model."""

import platform
import shutil
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import torch
from omegaconf import DictConfig, OmegaConf
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from tracenorm.cli.attack_config import Suite, build_suite
from tracenorm.cli.attack_inputs import Loader, expand
from tracenorm.cli.jobs.job import Job
from tracenorm.data import ImageData
from tracenorm.errors import InputError
from tracenorm.evaluation.recorder import PROGRESS, Holder, Recorder
from tracenorm.evaluation.selection import Selection
from tracenorm.evaluation.transfer import Target, transfer_rows
from tracenorm.results import Row, TransferRow, load_examples, load_outcomes, write_results
from tracenorm.runtime import ReferenceModel


class AttackRun:
    def __init__(self, cfg: DictConfig, job: Job) -> None:
        self.job = job
        self.settings = settings = cast(
            dict[str, Any], OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
        )
        for switch in ("allow_chance", "save_images"):
            if not isinstance(settings[switch], bool):
                raise InputError(f"{switch}={settings[switch]} is not usable; give true or false.")
        self.selection = Selection(*(settings[key] for key in ("samples", "subset", "targets", "chunk", "seed")))
        self.sources: Sequence[str | None] = expand(settings["checkpoint"]) if settings["checkpoint"] else [None]
        transfer = settings["transfer"]
        others = [] if not transfer or transfer is True else expand(transfer)
        self.target_names = list(dict.fromkeys([*self.sources, *others])) if transfer else []
        if len(self.target_names) == 1:
            raise InputError("Transfer needs two models; give checkpoint=[A,B], or the targets as transfer=[B,C].")
        self.loader = Loader(settings.get("model"), settings["data"], keep=max(1, len(self.target_names)))
        self.indices: dict[str | None, list[int]] = {}

    def check(self) -> dict[str, Any]:
        """Refuse bad input before any attack runs, and return the fingerprints of the work."""
        prints: dict[str, list[Any]] = {"weights": [], "data": [], "attacks": []}
        for name in self.sources:
            model, data = self.loader.load(name)
            suite, subject = self._suite(data), ReferenceModel(model.module.to(self.job.device))
            if self.settings["save_images"] and data.info.shape[0] > 4:
                raise InputError(f"A PNG file cannot hold {data.info.shape[0]} channels; leave out save_images.")
            if not self.settings["allow_chance"]:
                self.selection.check_fit(name or model.name, subject, data, self.job.device)
            self.indices[name] = self.selection.choose(subject, data, self.job.device)
            prints["weights"].append(model.fingerprint())
            prints["data"].append(data.fingerprint())
            prints["attacks"].append([attack.describe() for attack in suite.attacks.values()])
            for other in self.target_names:
                target, own = self.loader.load(other, like=name)
                Target.of(other or target.name, target, own, data)
                if other not in self.sources and name == self.sources[0]:
                    prints["weights"].append(target.fingerprint())
                    if not self.settings["allow_chance"]:
                        fit = ReferenceModel(target.module.to(self.job.device))
                        self.selection.check_fit(str(other), fit, own, self.job.device)
        return prints

    def evaluate(self) -> None:
        rows: list[Row] = []
        transfer: list[TransferRow] = []
        for number, name in enumerate(self.sources):
            targets = self._targets(name)
            for row in self._evaluate(number, name, targets):
                rows.append(row)
                transfer += transfer_rows(row, load_outcomes(row.outcomes), targets)
        if self.job.is_first:
            _draw(self.job.folder, rows, transfer)
            write_results(self.job.folder, rows, transfer)
            shutil.rmtree(self.job.folder / PROGRESS)

    def _suite(self, data: ImageData) -> Suite:
        return build_suite(self.settings["attack"], data.config, self.selection.seed, bool(self.target_names))

    def _targets(self, source: str | None) -> list[Target]:
        data = self.loader.load(source)[1]
        loaded = ((name, *self.loader.load(name, like=source)) for name in self.target_names)
        return [Target.of(name or model.name, model, own, data) for name, model, own in loaded]

    def _evaluate(self, number: int, name: str | None, targets: Sequence[Target]) -> list[Row]:
        job, selection, indices = self.job, self.selection, self.indices[name]
        model, data = self.loader.load(name)
        suite = self._suite(data)
        shown = job.is_first and self.settings["trainer"]["enable_progress_bar"]
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(*columns, disable=not shown, refresh_per_second=2) as progress:
            prefix = f"{number + 1}/{len(self.sources)} " if len(self.sources) > 1 else ""
            bars = {key: progress.add_task(escape(prefix + key), total=len(indices)) for key in suite.attacks}
            recorder = Recorder(
                suite.attacks,
                suite.radii,
                folder=job.folder,
                number=number,
                targets=targets,
                saves_images=self.settings["save_images"],
                advance=lambda key, images: progress.advance(bars[key], images * trainer.world_size),
            )
            trainer = job.trainer(callbacks=[recorder], enable_progress_bar=False, enable_checkpointing=False)
            share = (job.device, trainer.global_rank, trainer.world_size)
            trainer.test(
                Holder(model.module),
                selection.chunks(ReferenceModel(model.module), data, indices, *share),
                verbose=False,
            )
        if not job.is_first:
            return []
        aim = "" if selection.targets is None else f"targets={selection.targets}"
        whole = len(indices) == len(data.test) and selection.subset != "correct"
        rows = recorder.rows(
            data,
            data.info.class_names or (model.vocabularies or [()])[-1],
            suite.names,
            aim + f" (seed {selection.seed})" * (selection.targets == "random"),
            checkpoint=name or model.name,
            model=model.name,
            defense=model.defense.get("name", ""),
            train_seed=model.defense.get("seed"),
            subset="all" if whole else selection.subset,
            weights=model.fingerprint(),
            command=job.command,
            versions=_versions(job.device),
        )
        return list(rows)


def _versions(device: torch.device) -> str:
    packages = ("tracenorm", "torch", "torchvision", "pytorch-lightning", "numpy")
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} {device.type}"
    return ", ".join(
        [*(f"{name} {version(name)}" for name in packages), f"python {platform.python_version()}", hardware]
    )


def _draw(folder: Path, rows: Sequence[Row], transfer: Sequence[TransferRow]) -> None:
    from tracenorm.report import draw_examples, draw_transfer

    for row in rows:
        title = f"{row.attack}, {row.norm}" + ("" if row.eps is None else f" {row.eps:.3g}")
        draw_examples(load_examples(row.outcomes), folder / "examples" / f"{Path(row.outcomes).stem}.png", title)
    if transfer:
        draw_transfer(transfer, folder / "transfer.png")
