"""One run of tracenorm-attack: check every input first, then evaluate model after model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from tracenorm.cli.attack_config import build_suite, model_names, with_threats
from tracenorm.cli.attack_inputs import Loader, expand
from tracenorm.cli.jobs.job import Job
from tracenorm.data import ImageData
from tracenorm.errors import InputError
from tracenorm.evaluation.bar import progress_bar
from tracenorm.evaluation.chunks import Chunk
from tracenorm.evaluation.evaluator import Evaluator
from tracenorm.evaluation.folder import publish, require_current
from tracenorm.evaluation.recorder import Holder, Recorder
from tracenorm.evaluation.rows import versions, write_rows
from tracenorm.evaluation.saved_images import write_index
from tracenorm.evaluation.selection import Selection
from tracenorm.evaluation.stored_images import StoredImages
from tracenorm.evaluation.suite import Suite
from tracenorm.evaluation.tally import Tally
from tracenorm.evaluation.transfer import Target, transfer_rows
from tracenorm.models.build import Model
from tracenorm.results import Row, TransferRow
from tracenorm.results.labels import label_order_warning
from tracenorm.runtime import ReferenceModel

log = logging.getLogger(__name__)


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
        self.names = model_names(settings["name"], settings["names"], self.sources)
        transfer = settings["transfer"]
        others = [] if not transfer or transfer is True else expand(transfer)
        self.target_names = list(dict.fromkeys([*self.sources, *others])) if transfer else []
        if len(self.target_names) == 1:
            raise InputError("Transfer needs two models; give checkpoint=[A,B], or the targets as transfer=[B,C].")
        self.loader = Loader(settings.get("model"), settings["data"], keep=max(1, len(self.target_names)))
        self.indices: dict[str | None, list[int]] = {}
        self.suites: dict[str | None, Suite] = {}

    def check(self) -> dict[str, Any]:
        """Refuse bad input before any attack runs, and return the fingerprints of the work."""
        require_current(self.job.folder)
        prints: dict[str, Any] = {"weights": [], "data": [], "attacks": {}}
        for number, source in enumerate(self.sources):
            model, data = self.loader.load(source)
            self.suites[source] = self._suite(data)
            if self.settings["save_images"] and data.info.shape[0] > 4:
                raise InputError(f"A PNG file cannot hold {data.info.shape[0]} channels; leave out save_images.")
            self.indices[source] = self._fit_images(source, model, data).choose()
            prints["weights"].append(model.fingerprint())
            prints["data"].append(data.fingerprint())
            prints["attacks"][number] = self.suites[source].describe()
            for other in self.target_names:
                target, own = self.loader.load(other, like=source)
                _target(other, target, own, data)
                if other not in self.sources and source == self.sources[0]:
                    prints["weights"].append(target.fingerprint())
                    self._fit_images(other, target, own)
        return prints

    def evaluate(self) -> None:
        job = self.job
        rows: list[Row] = []
        transfer: list[TransferRow] = []
        total = sum(len(self.indices[source]) * len(self.suites[source].attacks) for source in self.sources)
        shown = job.is_first and self.settings["trainer"]["enable_progress_bar"]
        with progress_bar(total, shown, job.report_progress) as advance:
            for number, source in enumerate(self.sources):
                evaluator, tallies = self._attack(number, source, advance)
                if job.is_first:
                    own = self._rows(source, evaluator, tallies)
                    rows += own
                    transfer += [line for row in own for line in transfer_rows(row, evaluator.transfer)]
        if job.is_first:
            publish(job.folder, rows, transfer, page=not job.in_sweep)  # A sweep has one page, at its top.

    def _suite(self, data: ImageData) -> Suite:
        config, threats = self.settings["attack"], self.settings["threats"]
        run = (data.config, self.selection.seed, bool(self.target_names))
        if threats is None:
            return build_suite(config, *run)
        return with_threats(threats, self.job.hydra.overrides.task, config, *run)

    def _images(self, model: Model, data: ImageData) -> StoredImages:
        return StoredImages(data, self.selection, ReferenceModel(model.module.to(self.job.device)), self.job.device)

    def _fit_images(self, source: str | None, model: Model, data: ImageData) -> StoredImages:
        images = self._images(model, data)
        if not self.settings["allow_chance"]:
            images.check_fit(source or model.name)
        return images

    def _attack(
        self, number: int, source: str | None, advance: Callable[[str, int], None]
    ) -> tuple[Evaluator, list[Tally]]:
        model, data = self.loader.load(source)
        images, indices = self._images(model, data), self.indices[source]
        prefix = f"{number + 1}/{len(self.sources)} " if len(self.sources) > 1 else ""
        evaluator = Evaluator(
            images.model,
            self.suites[source],
            self.job.folder,
            number,
            saves_images=self.settings["save_images"],
            transfer=[_target(other, *self.loader.load(other, like=source), data) for other in self.target_names],
            advance=lambda name, count: advance(prefix + name, count * trainer.world_size),
        )
        recorder = Recorder(evaluator)
        trainer = self.job.trainer(callbacks=[recorder], enable_progress_bar=False, enable_checkpointing=False)

        def chunks() -> Iterator[Chunk]:
            # This starts only once the Trainer has given each process its rank and its device.
            evaluator.examine(images.probe(indices).to(trainer.strategy.root_device))
            yield from images.chunks(indices, trainer.global_rank, trainer.world_size)

        trainer.test(Holder(model.module), chunks(), verbose=False)
        return evaluator, [tally for tallies in recorder.tallies.values() for tally in tallies]

    def _rows(self, source: str | None, evaluator: Evaluator, tallies: Sequence[Tally]) -> list[Row]:
        model, data = self.loader.load(source)
        class_names = data.info.class_names or (model.vocabularies or [()])[-1]
        if warning := label_order_warning(tallies[0].outcomes, class_names):
            log.warning("Warning for %s: %s", source or model.name, warning)
        if evaluator.saves_images:
            for cell, tally in zip(evaluator.cells, tallies, strict=True):
                write_index(self.job.folder / "images" / cell.stem, tally.outcomes, data.test.name)
        return write_rows(
            self.job.folder,
            evaluator.suite,
            evaluator.cells,
            tallies,
            class_names=class_names,
            aim=self.selection.aim,
            checkpoint=source or model.name,
            name=self.names[source],
            model=model.name,
            defense=model.defense.get("name", ""),
            train_seed=model.defense.get("seed"),
            data=data.info.name,
            labels="predicted" if data.test.labels is None else "true",
            subset=self.selection.subset_of(len(self.indices[source]), len(data.test)),
            weights=model.fingerprint(),
            command=self.job.command,
            versions=versions(self.job.device),
        )


def _target(name: str | None, model: Model, data: ImageData, source: ImageData) -> Target:
    """`data` is the source's data set as this model sees it."""
    name = name or model.name
    own, other = ((each.info.shape[0], each.info.classes, len(each.test)) for each in (data, source))
    if own != other:
        raise InputError(
            f"{name} has (channels, classes, test images) {own} where another model has {other}; "
            "transfer only between models for the same task."
        )
    size = None if data.info.shape == source.info.shape else data.info.shape[1:]
    return Target(name, ReferenceModel(model.module), data.test.labels, size)
