"""last.ckpt and best.ckpt, written so that a kill at any moment leaves a run that can be resumed."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from tracenorm.files import atomic_write
from tracenorm.training.module import Defense


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own save goes through the system's temporary folder, and a copy from there is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_write(path) as file:
            torch.save(checkpoint, file)


class Checkpoints(Checkpoint):
    """After each epoch, write everything needed to resume to last.ckpt, and the best weights so far to best.ckpt.

    Both get the entries of `header`. Unlike ModelCheckpoint, it keeps the best score when the folder has moved.
    """

    def __init__(self, folder: Path, header: dict[str, Any]) -> None:
        self.last, self.best = folder / "last.ckpt", folder / "best.ckpt"
        self.header = header
        self.best_score = self._highest_score = -1.0
        self._audited = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Defense)
        score = pl_module.score
        if pl_module.audits and not self._audited:  # No audited epoch could beat a score of the training attack alone.
            self.best_score, self._highest_score, self._audited = -1.0, -1.0, True
        # The later epoch wins within the audit's error, and in a run without validation. best.ckpt comes first: after
        # a kill between the two files the epoch runs again, whereas the other order would lose its weights.
        unvalidated = score is None and self.best_score < 0
        if unvalidated or (score is not None and score >= self._highest_score - pl_module.score_error):
            self.best_score = self.best_score if score is None else score
            self._highest_score = max(self._highest_score, self.best_score)
            # In full, because Lightning leaves averaged weights out of a weights-only checkpoint.
            trainer.save_checkpoint(self.best, weights_only=False)
        trainer.save_checkpoint(self.last, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(self.header)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score, "highest_score": self._highest_score, "audited": True}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self._audited = state_dict["best_score"], state_dict.get("audited", False)
        self._highest_score = state_dict.get("highest_score", self.best_score)
