"""Three small robust MNIST classifiers, unlike any that `Auto` was tuned on. They train on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchvision import datasets

import tracenorm as tn

BATCHES, BATCH_SIZE = 900, 64


def small_cnn(activation: type[nn.Module]) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2), activation(), nn.Conv2d(16, 32, 3, 2), activation()),
        *(nn.Flatten(), nn.Linear(800, 64), activation(), nn.Linear(64, 10)),
    )


class SmallViT(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.patches, self.places = nn.Conv2d(1, width, 7, 7), nn.Parameter(torch.randn(16, width) / 4)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(self.patches(images).flatten(2).mT + self.places).mean(1))


@dataclass(frozen=True)
class Recipe:
    build: Callable[[], nn.Module]
    eps: float
    label_smoothing: float = 0


RECIPES = {
    "silu": Recipe(lambda: small_cnn(nn.SiLU), 0.3),
    "small_vit": Recipe(SmallViT, 0.1),
    "label_smoothing": Recipe(lambda: small_cnn(nn.ReLU), 0.2, label_smoothing=0.7),
}


def trained(name: str, cache: Path, mnist: Path) -> nn.Module:
    torch.manual_seed(0)
    model, path = RECIPES[name].build(), cache / f"{name}.pt"
    if not path.exists():
        _train(model, RECIPES[name], datasets.MNIST(mnist))
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path, weights_only=True))
    return model


def _train(model: nn.Module, recipe: Recipe, digits: datasets.MNIST) -> None:
    """On PGD-3 examples, whose radius grows over the first half."""
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=BATCHES)
    attacked = tn.ReferenceModel(model)
    for step, rows in enumerate(torch.randint(len(digits), (BATCHES, BATCH_SIZE)), 1):
        images, labels = digits.data[rows, None] / 255, digits.targets[rows]
        examples = tn.PGD(recipe.eps * min(1, 2 * step / BATCHES), 3).perturb(attacked, images, labels)
        optimizer.zero_grad()
        cross_entropy(model(examples), labels, label_smoothing=recipe.label_smoothing).backward()
        optimizer.step()
        schedule.step()
        attacked.weights_changed()
