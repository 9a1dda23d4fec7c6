"""Three classes of 8 x 8 images and a linear classifier, whose robust accuracy has a closed form."""

import torch
from pytorch_lightning import LightningModule
from torch import nn
from torch.nn import functional as F

PATTERNS = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))


def sample(count):
    generator, labels = torch.Generator().manual_seed(1), torch.arange(count) % 3
    signal = PATTERNS[labels] * torch.linspace(0, 0.04, count)[:, None]
    pixels = 0.5 + signal + 0.03 * torch.randn(count, 64, generator=generator)
    return (pixels.view(-1, 1, 8, 8) * 255).round() / 255, labels


class Linear(nn.Module):
    def __init__(self, tilt=0.0, noise=0.0, blocked=False):
        super().__init__()
        self.weight = nn.Parameter(PATTERNS + tilt * PATTERNS.roll(1, 1))
        self.noise, self.blocked = noise, blocked

    def forward(self, images):
        logits = (images.flatten(1) - 0.5) @ self.weight.T
        if self.blocked:
            logits = logits.detach() + 0 * logits
        return logits + self.noise * torch.randn_like(logits) if self.noise else logits


class Own(LightningModule):
    def __init__(self, **settings):
        super().__init__()
        self.net = Linear(**settings)

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, *_):
        pass

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def linf_distances(images, labels):
    """To the nearest decision boundary; at most 0 for a misclassified image."""
    logits = Linear()(images).detach()
    margins = logits.gather(1, labels[:, None]) - logits
    return (margins / torch.cdist(PATTERNS, PATTERNS, p=1)[labels]).nan_to_num(torch.inf).amin(1)
