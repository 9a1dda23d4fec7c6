import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tracenorm.data import DataInfo, ImageData
from tracenorm.data.arrays import ArraySet
from tracenorm.data.batches import _one_ahead, shift_and_flip
from tracenorm.data.module import ImageDataModule


def numbered(count, seed=0, epoch=0, rank=0, ranks=1, device="cpu", **config):
    """Data whose images all show their own index, as seen by one rank."""
    pixels = np.arange(count, dtype=np.uint8)[:, None, None].repeat(5, 1).repeat(5, 2)
    images = ArraySet("numbered", lambda: pixels, None)
    images.labels = torch.arange(count) % 3
    data = ImageData({"batch_size": 4} | config, DataInfo("toy", (1, 5, 5), 3), {"train": images, "test": images}, seed)
    data = ImageDataModule(data)
    strategy = SimpleNamespace(root_device=torch.device(device))
    data.trainer = SimpleNamespace(current_epoch=epoch, global_rank=rank, world_size=ranks, strategy=strategy)
    return data


def shown(loader):
    batches = list(loader)
    assert len(batches) == len(loader)
    indices = torch.cat([(images[:, 0, 2, 2] * 255).round().long() for images, _ in batches])
    assert torch.equal(indices % 3, torch.cat([labels for _, labels in batches]))
    return indices.tolist()


@given(count=st.integers(40, 99), ranks=st.integers(1, 3), batch_size=st.integers(1, 9))
def test_ranks_share_the_images_and_keep_in_step(count, ranks, batch_size):
    views = [numbered(count, rank=rank, ranks=ranks, batch_size=batch_size) for rank in range(ranks)]
    train = [index for data in views for index in shown(data.train_dataloader())]
    val = [index for data in views for index in shown(data.val_dataloader())]
    assert len(val) == round(count / 10)
    assert len(set(train + val)) == len(train + val) > count - 2 * ranks
    assert sorted(index for data in views for index in shown(data.test_dataloader())) == list(range(count))
    assert len({(len(data.train_dataloader()), len(data.val_dataloader())) for data in views}) == 1
    assert min(len(labels) for _, labels in views[0].train_dataloader()) >= min(batch_size, 2)


def test_an_epoch_depends_on_seed_and_epoch_alone():
    def epoch_of(data):
        return torch.cat([images for images, _ in data.train_dataloader()])

    augment = {"shift": 2, "flip": True}
    unbroken = numbered(50, augment=augment)
    first = epoch_of(unbroken)
    unbroken.trainer.current_epoch = 1
    state = torch.get_rng_state()
    assert torch.equal(epoch_of(unbroken), epoch_of(numbered(50, epoch=1, augment=augment)))
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(epoch_of(unbroken), first)
    assert not torch.equal(epoch_of(numbered(50, seed=1, augment=augment)), first)


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    image = torch.rand(1, 2, 4, 5)
    padded = F.pad(image[0], [1] * 4)
    crops = [padded[:, top : top + 4, left : left + 5] for top in range(3) for left in range(3)]
    expected = {crop.numpy().tobytes() for crop in crops + [crop.flip(-1) for crop in crops]}
    moved = shift_and_flip(image.repeat(300, 1, 1, 1), 1, True, np.random.default_rng(0))
    assert {each.numpy().tobytes() for each in moved} == expected


def test_decoding_ahead_keeps_the_order():
    assert list(_one_ahead(str, range(4))) == ["0", "1", "2", "3"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_batches_on_a_gpu_equal_those_on_the_cpu():
    loaders = (numbered(30, device=d, augment={"shift": 1, "flip": True}).train_dataloader() for d in ("cpu", "cuda"))
    for (images, _), (on_gpu, labels) in zip(*loaders, strict=True):
        assert on_gpu.is_cuda
        assert labels.is_cuda
        assert torch.allclose(on_gpu.cpu(), images)


def test_data_and_models_are_imported_without_lightning():
    code = "import sys, tracenorm.data, tracenorm.models.checkpoint; sys.exit('pytorch_lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
