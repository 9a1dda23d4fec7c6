import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tracenorm.attacks import PGD
from tracenorm.training import Adversarial, Optimization, moving_average

QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


@pytest.fixture
def task():
    """A linear model, images that are sorted by their distance to its boundary, and a radius at which half fall."""
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(36, 2)), 0.3 + 0.4 * torch.rand(900, 1, 6, 6)
    with torch.no_grad():
        distances = model(images).diff().abs().flatten() / model[1].weight.diff(dim=0).abs().sum()
    images = images[distances.argsort()]
    return model, DataLoader(TensorDataset(images, model(images).argmax(1)), 50), float(distances.median())


def validate(module, loader):
    return Trainer(accelerator="cpu", **QUIET).validate(module, loader, verbose=False)[0]


def test_a_weak_training_attack_is_corrected_and_reported(task, caplog):
    model, loader, eps = task
    logged = validate(Adversarial(model, [PGD(eps, 1, step_size=eps / 100, start="zero")]), loader)
    assert logged["val/training_attack_accuracy"] > 0.95
    assert logged["val/robust_accuracy"] == pytest.approx(0.5, abs=0.02)
    assert "hiding its gradients" in caplog.text


@pytest.mark.parametrize("batches", [lambda loader: loader, lambda loader: (batch for batch in loader)])
def test_a_sound_training_attack_keeps_its_figure(task, caplog, batches):
    model, loader, eps = task
    logged = validate(Adversarial(model, [PGD(eps, 7)]), batches(loader))
    assert logged["val/robust_accuracy"] == logged["val/training_attack_accuracy"] == pytest.approx(0.5, abs=0.003)
    assert "After epoch" not in caplog.text


def test_a_collapse_is_reported(task, caplog):
    model, loader, eps = task
    loader.dataset.tensors[1].copy_(torch.arange(900) % 2)
    model[1].bias.data[0] = 100
    validate(Adversarial(model, [PGD(eps, 2)]), loader)
    assert "one class for every image" in caplog.text


def test_the_audit_sees_the_averaged_weights(task):
    model, loader, eps = task
    module = Adversarial(model, [PGD(eps, 1, step_size=eps / 100)], optimization=Optimization(lr=0.03))
    Trainer(accelerator="cpu", max_epochs=1, callbacks=[moving_average(0.99)], **QUIET).fit(module, loader, loader)
    during = module.score
    assert validate(module, loader)["val/robust_accuracy"] == pytest.approx(during)
