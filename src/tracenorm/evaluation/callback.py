"""Robust accuracy in any Lightning Trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_warn
from torch import Tensor, distributed, nn
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from tracenorm.attacks import Result, diagnose
from tracenorm.errors import InputError, non_negative
from tracenorm.evaluation.tally import AnyAttack, Chunk, Tally, add_up, images_per_chunk, tally
from tracenorm.flags import MEANINGS
from tracenorm.runtime import ReferenceModel


class AttackCallback(Callback):
    """Attacks the validation and test batches, and logs `{val,test}/NAME/robust_accuracy` and `.../clean_accuracy`.

    Batches start with (images in [0, 1], labels), and the module's `forward` gives logits. After each epoch,
    `tallies[NAME]` holds the per-image outcomes, one `Tally` for each radius, on every process.

    Args:
        attacks: one attack, a list (named by their classes, in lower case), or a dict from names to attacks.
        radii: lists of radii by name, in place of those attacks' own; the logged name becomes `NAME@RADIUS`.
        samples: attack only this many images, the first of the loader.
        every_n_epochs: how often to attack during `fit`.
        network: the attribute of the module to attack, if not the module itself.
        dataloader_idx: which of several loaders to attack.
    """

    def __init__(
        self,
        attacks: AnyAttack | Sequence[AnyAttack] | Mapping[str, AnyAttack],
        *,
        radii: Mapping[str, Sequence[float | str]] | None = None,
        samples: int | None = None,
        every_n_epochs: int = 1,
        network: str = "",
        dataloader_idx: int = 0,
    ) -> None:
        self.attacks = dict(attacks) if isinstance(attacks, Mapping) else _by_name(attacks)
        self.radii = {name: [non_negative("eps", eps) for eps in each] for name, each in (radii or {}).items()}
        if unknown := self.radii.keys() - self.attacks.keys():
            raise InputError(f"radii names {sorted(unknown)}, which are not attacks; use {list(self.attacks)}.")
        if every_n_epochs < 1 or (samples is not None and samples < 1):
            raise InputError("samples and every_n_epochs must be at least 1; leave them out to attack everything.")
        self.samples, self.every_n_epochs = samples, every_n_epochs
        self.network, self.dataloader_idx = network, dataloader_idx
        self.tallies: dict[str, list[Tally]] = {}
        self._active = False

    def at_radii(self, name: str) -> list[AnyAttack]:
        attack = self.attacks[name]
        return [replace(attack, eps=eps) for eps in self.radii[name]] if name in self.radii else [attack]

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rests = trainer.state.fn == "fit" and (trainer.current_epoch + 1) % self.every_n_epochs
        self._active = not trainer.sanity_checking and not rests
        self._parts: list[dict[str, list[Tally]]] = []
        self._waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self._seen = 0

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not self._active or dataloader_idx != self.dataloader_idx:
            return
        if isinstance(batch, Chunk):
            self._parts.append(self.attack_chunk(pl_module.get_submodule(self.network), batch))
            return
        if not isinstance(batch, Sequence) or len(batch) < 2 or not all(isinstance(part, Tensor) for part in batch[:2]):
            raise InputError("AttackCallback needs batches that start with (images, labels); change the loader's.")
        images, labels = batch[:2]
        if self._waiting and self._waiting[0][0].shape[1:] != images.shape[1:]:
            self._attack_waiting(trainer, pl_module)
        indices, mine = self._positions(trainer, len(images))
        if mine.any():
            self._waiting.append((images[mine], labels[mine], indices[mine].to(images.device)))
        if sum(len(part[0]) for part in self._waiting) >= images_per_chunk(images.shape[1:], images.device):
            self._attack_waiting(trainer, pl_module)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._active:
            return
        self._attack_waiting(trainer, pl_module)
        everyone = [self._parts] * trainer.world_size
        if trainer.world_size > 1:
            with torch.inference_mode(False):
                distributed.all_gather_object(everyone, self._parts)
        if chunks := [part for parts in everyone for part in parts]:
            by_radius = {name: zip(*(chunk[name] for chunk in chunks), strict=True) for name in self.attacks}
            self.tallies = {name: list(map(add_up, parts)) for name, parts in by_radius.items()}
            self.report(pl_module, "test" if trainer.testing else "val")

    on_validation_epoch_start = on_test_epoch_start
    on_validation_batch_end = on_test_batch_end
    on_validation_epoch_end = on_test_epoch_end

    def attack_chunk(self, network: nn.Module, chunk: Chunk) -> dict[str, list[Tally]]:
        # What a ReferenceModel learns stays within the chunk, so outcomes do not depend on which chunks came before.
        subject = ReferenceModel(network)
        return {name: self.run(name, subject, chunk) for name in self.attacks}

    def run(self, name: str, subject: ReferenceModel, chunk: Chunk) -> list[Tally]:
        """One attack on one chunk: a tally for each radius."""
        attack, start = self.attacks[name], perf_counter()
        if name in self.radii:
            results = attack.curve(subject, chunk.images, chunk.labels, self.radii[name], chunk.targets, chunk.indices)
        else:
            results = [attack(subject, chunk.images, chunk.labels, chunk.targets, chunk.indices)]
        # One call serves all radii, so its time is shared out by the model passes that each radius added.
        passes = np.array([int(result.passes.sum()) for result in results])
        if attack.stops_early and not subject.traits.random:
            passes[passes.argsort(stable=True)] = np.diff(np.sort(passes), prepend=0)
        pace = (perf_counter() - start) / int(passes.sum())
        return [
            self.judge(name, each, subject, chunk, result, pace * spent)
            for each, result, spent in zip(self.at_radii(name), results, passes.tolist(), strict=True)
        ]

    def judge(
        self, name: str, attack: AnyAttack, subject: ReferenceModel, chunk: Chunk, result: Result, seconds: float
    ) -> Tally:
        if chunk.first:
            result = diagnose(subject, chunk.images, chunk.labels, attack, result, chunk.targets, chunk.indices)
        return tally(attack, subject, chunk, result, seconds)

    def report(self, pl_module: LightningModule, stage: str) -> None:
        for name, tallies in self.tallies.items():
            for attack, total in zip(self.at_radii(name), tallies, strict=True):
                key = f"{stage}/{name}@{attack.eps:g}" if name in self.radii else f"{stage}/{name}"
                for metric, column in (("clean_accuracy", "clean_correct"), ("robust_accuracy", "robust")):
                    pl_module.log(f"{key}/{metric}", float(total.outcomes[column].mean()), sync_dist=True)
                pl_module.log(f"{key}/trusted", float(total.trusted), sync_dist=True)
                if not total.trusted:
                    found = " ".join(MEANINGS[flag] for flag in total.flags)
                    rank_zero_warn(f"{key}/robust_accuracy cannot be trusted. {found}")

    def _positions(self, trainer: Trainer, count: int) -> tuple[Tensor, Tensor]:
        """The next images' places in the loader's order over all processes, and which of them this one counts."""
        loader = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        if isinstance(loader, list | tuple | dict):
            loader = list(loader.values() if isinstance(loader, dict) else loader)[self.dataloader_idx]
        sampler: Any = getattr(getattr(loader, "batch_sampler", None), "sampler", getattr(loader, "sampler", None))
        places = torch.arange(self._seen, self._seen + count)
        self._seen += count
        if isinstance(sampler, SequentialSampler | RandomSampler):  # every process sees every image
            mine = places % trainer.world_size == trainer.global_rank
        else:
            places = places * trainer.world_size + trainer.global_rank
            # A DistributedSampler evens out the processes' shares by repeating images past the end.
            padded: Any = sampler.dataset if isinstance(sampler, DistributedSampler) else None
            mine = places < (len(padded) if padded is not None else torch.inf)
        return places, mine & (places < (self.samples or torch.inf))

    def _attack_waiting(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._waiting:
            images, labels, indices = map(torch.cat, zip(*self._waiting, strict=True))
            self._waiting = []
            first = trainer.is_global_zero and not self._parts and trainer.state.fn != "fit"
            chunk = Chunk(images, labels, indices, first=first)
            self._parts.append(self.attack_chunk(pl_module.get_submodule(self.network), chunk))


def _by_name(attacks: AnyAttack | Sequence[AnyAttack]) -> dict[str, AnyAttack]:
    named: dict[str, AnyAttack] = {}
    for attack in attacks if isinstance(attacks, Sequence) else [attacks]:
        name = type(attack).__name__.lower()
        named[f"{name}_{len(named)}" if name in named else name] = attack
    return named
