"""The Lightning data module. No other file of this package needs Lightning."""

from pytorch_lightning import LightningDataModule

from tracenorm.data.batches import Batches, Place, each_once, training_batches
from tracenorm.data.splits import ImageData


class ImageDataModule(LightningDataModule):
    def __init__(self, data: ImageData) -> None:
        super().__init__()
        self.data = data

    def train_dataloader(self) -> Batches:
        return training_batches(self.data, self._place(), lambda: self.trainer.current_epoch if self.trainer else 0)

    def val_dataloader(self) -> Batches:
        data = self.data
        if "val" in data.splits:
            return each_once(data.splits["val"], range(len(data.splits["val"])), data.batch_size, self._place())
        return each_once(data.splits["train"], data.val_indices.tolist(), data.batch_size, self._place())

    def test_dataloader(self) -> Batches:
        return each_once(self.data.test, range(len(self.data.test)), self.data.batch_size, self._place())

    def _place(self) -> Place:
        if self.trainer is None:
            return Place()
        return Place(self.trainer.global_rank, self.trainer.world_size, self.trainer.strategy.root_device)
