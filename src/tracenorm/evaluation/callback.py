"""Robust accuracy in any Lightning Trainer: the evaluator's door for a LightningModule."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_warn
from torch import Tensor, distributed
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from tracenorm.errors import InputError
from tracenorm.evaluation.chunks import OPENING, Chunk, Chunker, probe
from tracenorm.evaluation.digests import behaviour
from tracenorm.evaluation.evaluator import Evaluator
from tracenorm.evaluation.folder import scratch
from tracenorm.evaluation.given_images import as_chunk
from tracenorm.evaluation.result import Evaluation
from tracenorm.evaluation.rows import model_columns, write_rows
from tracenorm.evaluation.suite import Attacks, Suite
from tracenorm.evaluation.tally import Tally
from tracenorm.flags import MEANINGS, is_trusted
from tracenorm.results.labels import label_order_warning
from tracenorm.runtime import ReferenceModel


class AttackCallback(Callback):
    """Attacks the validation and test batches, and logs `{val,test}/NAME/robust_accuracy` and `.../clean_accuracy`.

    Batches start with (images in [0, 1], labels), and the module's `forward` gives logits. After each epoch,
    `tallies[NAME]` holds the per-image outcomes, one `Tally` for each radius, on every process, and `evaluation` the
    rows that `tracenorm.evaluate` would give.

    Args:
        attacks: One attack, a list (named by their classes, in lower case), or a dict from names to attacks.
        radii: Lists of radii by name, in place of those attacks' own. The logged name becomes `NAME@RADIUS`.
        samples: How many of the loader's first images to attack.
        every_n_epochs: How often to attack during `fit`.
        network: The attribute of the module to attack, if it is not the module itself.
        dataloader_idx: Which of several loaders to attack.
    """

    def __init__(
        self,
        attacks: Attacks,
        *,
        radii: Mapping[str, Sequence[float | str]] | None = None,
        samples: int | None = None,
        every_n_epochs: int = 1,
        network: str = "",
        dataloader_idx: int = 0,
    ) -> None:
        self.suite = Suite.of(attacks, radii)
        if not self.suite.attacks:
            raise InputError("AttackCallback has no attack; give one such as tracenorm.PGD('8/255').")
        if every_n_epochs < 1 or (samples is not None and samples < 1):
            raise InputError("samples and every_n_epochs must be at least 1; leave them out to attack everything.")
        self.samples, self.every_n_epochs = samples, every_n_epochs
        self.network, self.dataloader_idx = network, dataloader_idx
        self.tallies: dict[str, list[Tally]] = {}
        self._epoch: _Epoch | None = None
        self._write_rows: Callable[..., Any] | None = None

    @property
    def evaluation(self) -> Evaluation | None:
        """The last epoch that was attacked, as `tracenorm.evaluate` returns it."""
        return Evaluation(self._write_rows(scratch())) if self._write_rows else None

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rests = trainer.state.fn == "fit" and (trainer.current_epoch + 1) % self.every_n_epochs
        self._epoch, self._seen = None, 0
        if not trainer.sanity_checking and not rests:
            model = ReferenceModel(pl_module.get_submodule(self.network))
            self._epoch = _Epoch(Evaluator(model, self.suite), trainer.world_size, pl_module.device)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._epoch and dataloader_idx == self.dataloader_idx:
            images = as_chunk(batch)
            indices, mine = self._positions(trainer, images.size)
            self._epoch.add(images._replace(indices=indices.to(images.indices)).take(mine), self._seen >= OPENING)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, self._epoch = self._epoch, None
        if not epoch or (first := epoch.close()) is None:
            return
        tallies, model = self.finish(trainer, epoch.evaluator), epoch.evaluator.model
        logits = behaviour(model, first, self.suite.seed)
        self._write_rows = partial(
            write_rows,
            suite=self.suite,
            cells=epoch.evaluator.cells,
            tallies=tallies,
            subset="first" if self.samples else "all",
            command=type(self).__name__,
            **model_columns(pl_module.get_submodule(self.network), model, logits, pl_module.device),
        )
        if trainer.state.fn != "fit" and (warning := label_order_warning(tallies[0].outcomes)):
            rank_zero_warn(warning)
        self.report(pl_module, "test" if trainer.testing else "val")

    on_validation_epoch_start = on_test_epoch_start
    on_validation_batch_end = on_test_batch_end
    on_validation_epoch_end = on_test_epoch_end

    def finish(self, trainer: Trainer, evaluator: Evaluator) -> list[Tally]:
        """Join the processes' shares and set `tallies`. The first process checks, so that all agree on the flags."""
        _, *others = _gathered(evaluator.shares, trainer.world_size)
        tallies = None
        if trainer.is_global_zero:
            for shares in others:
                evaluator.merge(shares)
            tallies = evaluator.finish(checks=trainer.state.fn != "fit")
        tallies = _gathered(tallies, trainer.world_size)[0]
        self.tallies = {member: [] for member in self.suite.attacks}
        for cell, tally in zip(evaluator.cells, tallies, strict=True):
            self.tallies[cell.member].append(tally)
        return tallies

    def report(self, pl_module: LightningModule, stage: str) -> None:
        totals = (total for tallies in self.tallies.values() for total in tallies)
        for (name, attack, _), total in zip(self.suite.cells(), totals, strict=True):
            key = f"{stage}/{name}@{attack.eps:g}" if name in self.suite.radii else f"{stage}/{name}"
            for metric, column in (("clean_accuracy", "clean_correct"), ("robust_accuracy", "robust")):
                pl_module.log(f"{key}/{metric}", float(total.outcomes[column].mean()), sync_dist=True)
            pl_module.log(f"{key}/trusted", float(total.trusted), sync_dist=True)
            # That the checks are left out during `fit` is no news.
            flags = [flag for flag in total.flags if flag != "not_checked" or pl_module.trainer.state.fn != "fit"]
            if not is_trusted(flags):
                rank_zero_warn(f"{key}/robust_accuracy cannot be trusted. {' '.join(map(MEANINGS.__getitem__, flags))}")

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


class _Epoch:
    """One process's batches on their way to the evaluator. They wait until the model has been examined."""

    def __init__(self, evaluator: Evaluator, ranks: int, device: torch.device) -> None:
        self.evaluator, self.ranks, self.device = evaluator, ranks, device
        self.chunker = Chunker(device)
        self.opening: list[Chunk] | None = []
        self.first: Tensor | None = None

    def add(self, batch: Chunk, opening_is_over: bool) -> None:
        if self.opening is None:
            for chunk in self.chunker.add(batch):
                self.evaluator.add(chunk)
            return
        self.opening.append(batch)
        if opening_is_over:
            self._examine(self.opening)

    def close(self) -> Tensor | None:
        """Attack what still waits. Gives the images that the model was examined on, unless no process had any."""
        if self.opening is not None:
            self._examine(self.opening)
        for chunk in self.chunker.rest():
            self.evaluator.add(chunk)
        return self.first

    def _examine(self, opening: list[Chunk]) -> None:
        self.opening = None
        mine = [batch.take(batch.indices < OPENING).to("cpu") for batch in opening]
        if everyone := [batch for batches in _gathered(mine, self.ranks) for batch in batches if batch.size]:
            self.first = probe(everyone).to(self.device)
            self.evaluator.examine(self.first)
        for batch in opening:
            self.add(batch, opening_is_over=True)


def _gathered(own: Any, ranks: int) -> list[Any]:
    """Every process's value, in order of rank."""
    everyone = [own] * ranks
    if ranks > 1:
        with torch.inference_mode(False):
            distributed.all_gather_object(everyone, own)
    return everyone
