"""On a second device everything runs without float64 or mixed operands, and finds what it finds on the CPU."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from second_device import apple_device
from torch import nn
from toy_models import RADII, Around, brief, classes_alone, convolutional, diagnosed, eight_bit, every_kind

import tracenorm as tn
from tracenorm.geometry.names import _NAMED
from tracenorm.models.menet import MENet
from tracenorm.models.menet.estimators import ESTIMATORS
from tracenorm.training import NFGSM, Adversarial, Defense, Trades

REAL = torch.accelerator.current_accelerator(check_available=True)
NEEDS_GPU = pytest.mark.skipif(REAL is None, reason="needs a GPU")
on_each_device = pytest.mark.parametrize(
    "device", [apple_device, pytest.param(lambda: nullcontext(REAL), marks=NEEDS_GPU)], ids=["simulated", "gpu"]
)
SEGMENTS = torch.arange(64).view(8, 8) % 3
SETS = {
    **{name: {"norm": name, "eps": RADII[name]} for name in _NAMED},
    "l3": {"norm": tn.LpBall(3), "eps": 0.05},
    "summed": {"norm": tn.NuclearBall("summed"), "eps": 0.2},
    "random": {"norm": tn.NuclearBall("random"), "eps": 0.2},
    "stacked": {"norm": tn.NuclearBall("stacked"), "eps": 0.2},
    "schatten": {"norm": tn.SchattenBall(3), "eps": 0.05},
    "spectral": {"norm": tn.SchattenBall("inf"), "eps": 0.03},
    "patches": {"norm": tn.GroupBall(4, fraction=0.5), "eps": 0.3},
    "weighted": {"norm": tn.GroupBall([(0, 0, 4, 8), (4, 0, 4, 8)], weights=[1, 2]), "eps": 0.3},
    "variance": {"norm": tn.GroupBall(4, weights="variance"), "eps": 0.07},
    "overlapping": {"norm": tn.GroupBall(6, stride=2, r=2), "eps": 0.2},
    "segments": {"norm": tn.GroupBall(SEGMENTS), "eps": 0.3},
    "mask": {"mask": (1, 1, 6, 5), "eps": 0.02},
}


def assert_alike(device, run, model, images, labels):
    expected = run(model, images, labels)
    with device() as there:
        result = run(deepcopy(model).to(there), images.to(there), labels.to(there))
        assert result.images.device.type == there.type
        success, found = result.success.cpu(), result.images.cpu()
    assert int((success != expected.success).sum()) <= 1
    assert result.flags == expected.flags
    return success, found


@on_each_device
@every_kind
def test_every_attack_fools_what_it_fools_on_the_cpu(device, kind):
    model, images, labels = convolutional(12)
    success, found = assert_alike(device, brief(kind), model, images, labels)
    assert success.any() and torch.equal(success, classes_alone(model, found) != labels)


@on_each_device
@pytest.mark.parametrize("name", SETS)
def test_every_set(device, name):
    model, images, labels = convolutional(8)
    counts = name in ("l0", "pixels")
    attack = tn.MinNorm(**SETS[name]) if counts else tn.Auto(**SETS[name], effort=0.01)
    success, found = assert_alike(device, attack, model, images, labels)
    assert success.any()
    assert attack.threat.around(images, torch.arange(8)).distance(found).max() <= attack.eps


@on_each_device
@pytest.mark.parametrize(
    "run",
    [
        lambda model, *data: diagnosed(tn.PGD(0.01, 4, restarts=3), model, *data),
        lambda model, *data: tn.PGD(0.01, 4)(Around(lambda x, net: net(eight_bit(x)), model), *data),
        lambda model, *data: tn.PGD(0.01, 4)(Around(lambda x, net: net(x).sigmoid(), model), *data),
        lambda model, *data: tn.PGD(0.01, 4, precision="bfloat16")(model, *data),
        lambda *all_three: tn.APGD(0.02, 6, loss="dlr")(*all_three, targets=2),
        lambda *all_three: tn.Square(0.3, 6, norm="l2")(*all_three),
        lambda *all_three: tn.CarliniWagner(norm="linf", steps=6, search_steps=2)(*all_three),
    ],
    ids=["checks", "bpda", "sigmoid", "fast copy", "targeted", "square in l2", "cw in linf"],
)
def test_the_other_paths(device, run):
    assert_alike(device, run, *convolutional(12))


@on_each_device
def test_images_on_the_cpu_follow_the_model_and_come_back(device):
    model, images, labels = convolutional(12)
    expected = diagnosed(tn.PGD(0.01, 4), model, images, labels)
    with device() as there:
        result = diagnosed(tn.PGD(0.01, 4), deepcopy(model).to(there), images, labels)
        assert result.images.is_cpu and result.success.is_cpu
    assert int((result.success != expected.success).sum()) <= 1


@on_each_device
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_of_me_net(device, estimator):
    network, images, labels = convolutional(4)
    layer = MENet(estimator).eval()
    mask = layer.draw_mask(images)
    with device() as there:
        estimate = layer.estimate(images.to(there), mask.to(there)).cpu()
        model = nn.Sequential(layer, network).to(there)
        result = tn.PGD(0.2, 2, draws=2)(model, images.to(there), labels.to(there))
        assert result.flags == ("random",) and result.success.all()
    torch.testing.assert_close(estimate, layer.estimate(images, mask), atol=2e-3, rtol=0)


DEFENCES = {
    "standard": Defense,
    "madry": lambda model: Adversarial(model, [tn.PGD(0.02, 2, start="zero")]),
    "nuclear": lambda model: Adversarial(model, [tn.PGDNucl(0.2, 2)]),
    "union": lambda model: Adversarial(model, [tn.PGD(0.02, 2), tn.FWNucl(0.2, 2)]),
    "trades": lambda model: Trades(model, [tn.PGD(0.02, 2)]),
    "nfgsm": lambda model: NFGSM(model, [tn.PGD(0.02, 2)]),
    "menet": lambda model: Adversarial(nn.Sequential(MENet(keep=1.0), model), [tn.PGD(0.02, 2)]),
}


@on_each_device
@pytest.mark.parametrize("name", DEFENCES)
def test_every_defence_has_the_loss_that_it_has_on_the_cpu(device, name):
    def loss(model, images, labels):
        torch.manual_seed(0)
        value = DEFENCES[name](model).loss(images, labels)
        value.backward()
        return value.item()

    model, images, labels = convolutional(32)
    expected = loss(deepcopy(model), images, labels)
    with device() as there:
        assert loss(model.to(there), images.to(there), labels.to(there)) == pytest.approx(expected, rel=0.2)
        assert model[0].weight.grad.any()


def test_the_simulation_refuses_what_apples_device_refuses():
    with apple_device() as there:
        values = torch.ones(2).to(there)
        for mistake in (values.double, values.numpy, lambda: values + torch.ones(2)):
            with pytest.raises((TypeError, RuntimeError)):
                mistake()
