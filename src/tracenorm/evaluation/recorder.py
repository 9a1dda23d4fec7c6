"""The attack callback as the command line runs it, on an evaluator and chunks that the command has made."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch import nn

from tracenorm.evaluation.callback import AttackCallback
from tracenorm.evaluation.evaluator import Evaluator


class Holder(LightningModule):
    """Carries a plain network to the Trainer's device. The callback does the work."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def test_step(self, *_: Any) -> None:
        return None


class Recorder(AttackCallback):
    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(evaluator.suite.attacks, radii=evaluator.suite.radii)
        self.evaluator = evaluator

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The evaluator is there already."""

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        self.evaluator.add(batch)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The figures go to results.csv, beside their diagnostics, and reach the logger from there."""
        self.finish(trainer, self.evaluator)
