"""The training module that every defence shares. On its own it is standard training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchmetrics import MeanMetric

from tracenorm.attacks import Attack
from tracenorm.errors import InputError
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.adapter import Adapter
from tracenorm.runtime.isolation import evaluating, seeded
from tracenorm.training.optimizers import Optimization


class Defense(LightningModule):
    """Train `model`, which maps images in [0, 1] to scores. A defence overrides `loss`.

    An image of the validation split counts as robust if it withstands every attack in `validation`.
    """

    def __init__(
        self,
        model: nn.Module,
        optimization: Optimization | None = None,
        validation: Sequence[Attack] = (),
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.model, self.validation, self.seed = model, validation, seed
        self.optimization = optimization or Optimization()
        self._adapter: Adapter | None = None
        self.progress = 1.0  # the share of training that is done
        self.score: float | None = None  # this epoch's validation accuracy, under attack if there is one
        self.mean_loss = MeanMetric(nan_strategy="disable")  # looking for NaN would stall a GPU at every step
        self.clean_accuracy, self.robust_accuracy = MeanMetric(), MeanMetric()

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The mean training loss of one batch."""
        return cross_entropy(self(images), labels)

    def forward(self, images: Tensor) -> Tensor:
        """The model's logits, in whatever form it returns them."""
        if self._adapter is None:
            with evaluating(self.model, images.device), seeded(images.device):
                self._adapter = Adapter.find(self.model, images[:2])
        return self._adapter.logits(self.model, images)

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

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        images, labels = batch
        # The checkpoint will be judged at its own precision, so it is chosen at that precision.
        with torch.autocast(self.device.type, enabled=False):
            self.clean_accuracy.update(self(images).argmax(1) == labels)
            self.log("val/accuracy", self.clean_accuracy, prog_bar=True)
            if self.validation:
                self.robust_accuracy.update(~self._fooled(images, labels))
                self.log("val/robust_accuracy", self.robust_accuracy, prog_bar=True)

    def on_validation_epoch_end(self) -> None:
        self.score = float((self.robust_accuracy if self.validation else self.clean_accuracy).compute())

    def _require_finite_weights(self) -> None:
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise InputError(f"Training diverged in epoch {self.current_epoch}; lower data.optimizer.lr.")

    def _fooled(self, images: Tensor, labels: Tensor) -> Tensor:
        reference = ReferenceModel(self.model)
        results = [attack(reference, images, labels) for attack in self.validation]
        success = torch.stack([result.success for result in results])
        if not reference.traits.random:
            return success.any(0)
        # Several looks at a random model would count its luck as the attacks' success.
        return success.gather(0, torch.stack([result.score for result in results]).argmax(0, keepdim=True))[0]
