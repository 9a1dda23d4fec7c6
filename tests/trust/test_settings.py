"""Threat models keep their identity, and settings their limits and published meaning."""

import numpy as np
import pytest
import torch
from PIL import Image
from toy_models import convolutional

import tracenorm as tn
from tracenorm.attacks.loop import losses


class Weighted(tn.Ball):
    def __init__(self, weights):
        self.weights = weights

    def norm(self, delta):
        return (delta * self.weights).abs().amax((1, 2, 3))

    def oracle(self, direction):
        return direction.sign() / self.weights


class Slotted(Weighted):
    __slots__ = ("weights",)


class Scaled(tn.LpBall):
    factor = 1

    def norm(self, delta):
        return self.factor * super().norm(delta)


def threat(ball):
    return tn.FWNucl(1, norm=ball).describe()["norm"]


def test_custom_balls_share_a_threat_model_only_if_they_are_the_same_set():
    def balls():
        ramp = torch.arange(1.0, 9)
        weights = [1, 2, ramp, ramp[:, None], ramp.flip(0), 2 * ramp.numpy(), 2 * ramp.numpy()[:, None]]
        subclasses = [type("Scaled", (Scaled,), {"factor": factor})() for factor in (2, 3)]
        return [*map(Weighted, weights), Slotted(3), Slotted(4), tn.LpBall(), Scaled(), Scaled(1), *subclasses]

    names = list(map(threat, balls()))
    assert len(set(names)) == len(names)
    assert list(map(threat, balls())) == names


@pytest.mark.parametrize(
    "build",
    [
        lambda: tn.Auto(0.1, effort=1e9),
        lambda: tn.PGD(0.1, restarts=10**9),
        lambda: tn.Square(0.1, 10**12),
        lambda: tn.PGD(0.1, draws=10**9),
        lambda: tn.CarliniWagner(search_steps=10**9),
    ],
)
def test_a_budget_past_its_limit_is_refused_with_the_limit(build):
    with pytest.raises(tn.InputError, match=r"(to|limit of) 10?,000"):
        build()


def test_a_radius_may_be_any_fraction():
    assert [tn.PGD(text).eps for text in ("0.5/255", "1e-1/2", " 8 / 255 ")] == [0.5 / 255, 0.05, 8 / 255]


def test_targeted_dlr_is_the_published_formula():
    logits = torch.tensor([[9.0, 5, 4, 0, -1]] * 2)
    assert losses.towards(losses.dlr, logits, torch.tensor([2, 4])).tolist() == pytest.approx([-5 / 7, -10 / 7])


@pytest.mark.parametrize("classes", [2, 3, 4, 7])
def test_targeted_dlr_reaches_the_least_likely_class(classes):
    model, images, labels = convolutional(classes=classes)
    assert tn.APGD(0.15, 30, loss="dlr")(model, images, labels, model(images).argmin(1)).success.all()


@pytest.mark.parametrize("form", ["rectangle", "numpy rectangle", "1", "L", "P", "RGB", "RGBA", "I;16"])
def test_a_mask_from_a_rectangle_or_any_png_frees_the_same_pixels(form, tmp_path):
    inside = np.zeros((8, 8), bool)
    inside[1:4, 2:7] = True
    mask = {"rectangle": (1, 2, 3, 5), "numpy rectangle": list(np.array([1, 2, 3, 5]))}.get(form, tmp_path / "m.PNG")
    if form == "RGBA":
        Image.fromarray(np.dstack([np.ones((8, 8, 3)), inside]).astype(np.uint8) * 255).save(mask)
    elif form == "I;16":
        Image.fromarray(np.where(inside, 60000, 300).astype(np.uint16)).save(mask)
    elif "rectangle" not in form:
        Image.fromarray(inside).convert(form).save(mask)
    model, images, labels = convolutional(4)
    changed = tn.FGSM(0.05, mask=mask)(model, images, labels).images != images
    assert torch.equal(changed, torch.from_numpy(inside).expand_as(changed))


@pytest.mark.parametrize("mask", [(6, 6, 3, 3), (0, 0, 0, 2), (1, 2, 3), np.zeros((8, 8)), np.ones((4, 4)), "no.png"])
def test_a_mask_that_cannot_be_meant_is_refused(mask):
    with pytest.raises(tn.InputError, match="mask"):
        tn.FGSM(0.05, mask=mask)(*convolutional(4))
