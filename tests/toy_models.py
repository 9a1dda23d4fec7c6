"""Small classifiers with known answers, and a brief run of every attack that the package exports."""

from dataclasses import fields
from inspect import isabstract, isclass

import pytest
import torch
from torch import nn

import tracenorm as tn
from tracenorm import attacks

RADII = {"linf": 0.012, "l2": 0.12, "l1": 0.5, "nuclear": 0.1, "l0": 3, "pixels": 2}
"""At each of these about half of the images of `convolutional` fall."""
BRIEF = {"steps": 8, "search_steps": 2, "effort": 0.03}


def brief(kind, **settings):
    if kind is tn.BlindSpot:
        return kind(brief(tn.PGD, **settings))
    settings = {field.name: BRIEF[field.name] for field in fields(kind) if field.name in BRIEF} | settings
    if not kind.minimal and "eps" not in settings:
        settings["eps"] = RADII[kind(1, **settings).ball.name]
    return kind(**settings)


def _is_attack(value):
    return isclass(value) and hasattr(value, "curve") and not isabstract(value)


KINDS = [kind for name in attacks.__all__ if _is_attack(kind := getattr(attacks, name))]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


class Around(nn.Module):
    """A model whose pass is `function(images, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, images):
        return self.function(images, *self.parts)


def eight_bit(images):
    return (images * 255).round() / 255


def pictures(count, side=8):
    return eight_bit(0.2 + 0.6 * torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(7)))


def convolutional(count=24, classes=5, middle=None, seed=0):
    """A network that spreads the images over its classes, the images, and its predictions as their labels."""
    torch.manual_seed(seed)
    first, head = nn.Conv2d(3, 6, 3), nn.Linear(216, classes)
    model, images = nn.Sequential(first, nn.Identity(), nn.Softplus(8), nn.Flatten(), head).eval(), pictures(count)
    with torch.no_grad():
        head.weight *= 20
        head.bias -= model(pictures(64)).mean(0)
        labels = model(images).argmax(1)
    if middle is not None:
        model[1] = middle.eval()
    return model, images, labels


def linear(count=60, classes=4, side=8, seed=0):
    """As `convolutional`, for an affine model whose logits have a deviation of about 3."""
    weight = torch.randn(classes, 3 * side**2, generator=torch.Generator().manual_seed(seed)) * 10 / side
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(3 * side**2, classes)).eval(), pictures(count, side)
    model[1].load_state_dict({"weight": weight, "bias": -0.5 * weight.sum(1)})
    return model.requires_grad_(False), images, model(images).argmax(1)


def distances(model, images, labels, dual=1):
    """From each image to the nearest boundary of a `linear` model: the margin over the dual norm of its slope."""
    logits, weight = model(images), model[1].weight
    margins = logits.gather(1, labels[:, None]) - logits
    return (margins / torch.cdist(weight, weight, p=dual)[labels]).nan_to_num(torch.inf).amin(1)


def diagnosed(attack, model, images, labels):
    model = tn.ReferenceModel(model)
    return tn.diagnose(model, images, labels, attack, attack(model, images, labels))


def classes_alone(model, images):
    with torch.no_grad():
        return torch.cat([model(image[None]) for image in images]).argmax(1)
