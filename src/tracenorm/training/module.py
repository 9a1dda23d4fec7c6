"""The training module that every defence shares. On its own it is standard training."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy
from torchmetrics import MaxMetric, MeanMetric, MinMetric

from tracenorm.attacks import Attack
from tracenorm.errors import InputError, non_negative
from tracenorm.runtime.adapter import Adapter
from tracenorm.runtime.isolation import evaluating, seeded
from tracenorm.training.optimizers import Optimization
from tracenorm.training.validation import RobustAccuracy, withstands

log = logging.getLogger(__name__)


class Defense(LightningModule):
    """Standard training, and the base of every defence. A defence overrides `loss`.

    Args:
        model: It maps images in [0, 1] to scores.
        optimization: The optimiser and its schedule.
        validation: A validation image counts as robust if it withstands all of these attacks.
        seed: Each epoch's random draws derive from it.
        label_smoothing: The share of each label that is spread over all classes.
    """

    def __init__(
        self,
        model: nn.Module,
        optimization: Optimization | None = None,
        validation: Sequence[Attack] = (),
        seed: int = 0,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.model, self.validation, self.seed = model, validation, seed
        self.optimization = optimization or Optimization()
        self.label_smoothing = non_negative("label_smoothing", label_smoothing)
        if self.label_smoothing >= 1:
            raise InputError(f"label_smoothing={label_smoothing} leaves no label; give a share below 1, such as 0.1.")
        self.audits: Sequence[Attack] = ()
        """Stronger attacks for a sample of the validation split, which correct its robust accuracy."""
        self._adapter: Adapter | None = None
        self.progress = 1.0  # the share of training that is done
        self.score: float | None = None  # this epoch's validation accuracy, under attack if there is one
        self.score_error = 0.0
        self.mean_loss = MeanMetric(nan_strategy="disable")  # looking for NaN would stall a GPU at every step
        self.clean_accuracy, self.robust_accuracy = MeanMetric(), RobustAccuracy()
        self._lowest_class, self._highest_class = MinMetric(), MaxMetric()

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The mean training loss of one batch."""
        return cross_entropy(self(images), labels, label_smoothing=self.label_smoothing)

    def forward(self, images: Tensor, weights: Mapping[str, Tensor] | None = None) -> Tensor:
        """The model's logits, in whatever form it returns them. `weights` stand in for its own of those names."""
        if self._adapter is None:
            with evaluating(self.model, images.device), seeded(images.device):
                self._adapter = Adapter.find(self.model, images[:2])
        model = partial(functional_call, self.model, dict(weights)) if weights else self.model
        return self._adapter.logits(model, images)

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < float("inf"):
            raise InputError("The schedules need a run of at least one step and with an end; set trainer.max_epochs.")
        # Lightning cannot clip the gradients of a fused optimiser.
        fused = not self.trainer.gradient_clip_val and self.device.type in ("cpu", "cuda")
        scheduler = self.optimization.build(self.model.parameters(), steps, fused)
        return {"optimizer": scheduler.optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_epoch_start(self) -> None:
        # Checkpoints hold no random state, so a resumed run repeats an unbroken one only if each epoch seeds itself.
        entropy = np.random.SeedSequence([self.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        self.score = None

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        self.progress = (self.global_step + 1) / self.trainer.estimated_stepping_batches
        loss = self.loss(images, labels)
        self.mean_loss.update(loss.detach(), len(labels))
        return loss

    def on_train_epoch_end(self) -> None:
        self._require_finite_weights()
        loss = float(self.mean_loss.compute())
        self.mean_loss.reset()
        self.log("train/loss", loss, prog_bar=True, logger=False, sync_dist=True)
        # Lightning would write this row after the checkpoint, and a kill between the two would lose it.
        for logger in self.loggers:
            logger.log_metrics({"epoch": float(self.current_epoch), "train/loss": loss}, self.global_step - 1)

    def on_validation_start(self) -> None:
        self._require_finite_weights()
        for metric in (self.robust_accuracy, self._lowest_class, self._highest_class):
            metric.reset()

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        images, labels = batch
        # The checkpoint will be judged at its own precision, so it is chosen at that precision.
        with torch.autocast(self.device.type, enabled=False):
            predicted = self(images).argmax(1)
            self._lowest_class.update(predicted)
            self._highest_class.update(predicted)
            self.clean_accuracy.update(predicted == labels)
            self.log("val/accuracy", self.clean_accuracy, prog_bar=True)
            if self.validation:
                self._attack_batch(images, labels, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self.score = clean = float(self.clean_accuracy.compute())
        if self._lowest_class.compute() == self._highest_class.compute() and clean < 0.9:
            self._warn(
                "the model predicts one class for every image; raise defense.warmup, or lower the radius or rate"
            )
        if not self.validation:
            return
        self.score, unaudited = self.robust_accuracy.compute(), float(self.robust_accuracy.under_attacks.compute())
        self.score_error = self.robust_accuracy.standard_error()
        self.log("val/robust_accuracy", self.score, prog_bar=True, sync_dist=True)
        if self.audits:
            self.log("val/training_attack_accuracy", unaudited, sync_dist=True)
        if self.robust_accuracy.has_wide_gap():
            self._warn(
                f"the training attack leaves {unaudited:.0%} and Auto about {self.score:.0%}, so the model may be "
                "hiding its gradients; if the gap stays, add steps or smoothing, and keep true gradients in Linf"
            )

    def _attack_batch(self, images: Tensor, labels: Tensor, batch_idx: int) -> None:
        trainer = self.trainer
        batches = (trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches)[0]
        self.robust_accuracy.update(images, labels, withstands(self.model, self.validation, images, labels), batches)
        # At the epoch's end, a callback may already have swapped the averaged weights out.
        if batches in (batch_idx + 1, float("inf")):
            self.robust_accuracy.audit(self.model, self.audits)

    def _warn(self, finding: str) -> None:
        if self.trainer.is_global_zero and not self.trainer.sanity_checking:
            log.warning("After epoch %d, %s.", self.current_epoch, finding)

    def _require_finite_weights(self) -> None:
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise InputError(f"Training diverged in epoch {self.current_epoch}; lower data.optimizer.lr.")
