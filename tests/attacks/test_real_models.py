"""Published figures and other tools' results on third-party models. These tests need TRACENORM_DATA."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.datasets import MNIST

import tracenorm as tn


@pytest.fixture(scope="module")
def digits(unpacked):
    test = MNIST(unpacked, train=False)
    return lambda count: (test.data[:count, None] / 255, test.targets[:count])


@pytest.fixture(scope="module")
def cifar(unpacked):
    arrays = np.load(unpacked / "cifar10.npz")
    pixels, labels = torch.from_numpy(arrays["x_test"]).permute(0, 3, 1, 2), torch.from_numpy(arrays["y_test"])
    return lambda count: (pixels[:count] / 255, labels[:count])


def accuracy(result):
    return 100 * float((~result.success).double().mean())


def nuclear_norms(delta):
    return torch.linalg.svdvals(delta.double()).sum(-1)


@pytest.mark.slow
def test_pgd_40_is_as_strong_as_published(reference, digits):
    """Steps of 0.01 from the clean image. To save time, all but the likeliest 1,500 images count as survivors.

    From a random start, torchattacks' PGD and ours both leave about 96.8 with so short a step.
    """
    model, (images, labels) = reference.mnist_smallcnn_trades(), digits(10_000)
    probe = tn.PGD(0.3, 2, early_stop=False)(model, images, labels)
    assert int(probe.clean_correct.sum()) == 9948
    likeliest = probe.score.topk(1500).indices
    for attack in (tn.PGD(0.3, 40, 0.01, start="zero"), tn.PGD(0.3, 40)):
        fooled = int(attack(model, images[likeliest], labels[likeliest]).success.sum())
        assert 100 - fooled / 100 <= 96.07 + 0.2


@pytest.mark.slow
def test_the_papers_table_2(reference, cifar):
    images, labels = cifar(200)
    attack = tn.FWNucl(eps=1, steps=20, schedule="paper", early_stop=False)
    result = attack(reference.cifar10_resnet18_half_robust(), images, labels)
    delta = (result.images - images)[result.clean_correct]
    assert float(delta.flatten(1).norm(dim=1).mean()) == pytest.approx(1.38, abs=0.08)
    assert float(nuclear_norms(delta).mean()) == pytest.approx(0.91, abs=0.03)


@pytest.mark.parametrize(
    ("name", "eps", "target"),
    [
        ("mnist_smallcnn_trades", 3, 2.0),
        pytest.param("mnist_smallcnn_trades", 5, 0.0, marks=pytest.mark.slow),
        pytest.param("cifar10_resnet4b_robust", 1, 14.5, marks=pytest.mark.slow),
        pytest.param("mnist_smallcnn_trades", 1, 94.0, marks=pytest.mark.slow),
        pytest.param("cifar10_resnet18_half_robust", 1, 29.5, marks=pytest.mark.slow),
    ],
)
def test_auto_in_the_nuclear_ball(reference, digits, cifar, name, eps, target):
    model, (images, labels) = getattr(reference, name)(), (digits if "mnist" in name else cifar)(500)
    result = tn.Auto(eps, norm="nuclear")(model, images, labels)
    assert 100 * float((model(result.images).argmax(1) == labels).double().mean()) <= target
    assert result.passes.double().mean() <= 2000
    assert nuclear_norms(result.images.double() - images.double()).max() <= eps * (1 + 1e-9)
    assert 0 <= result.images.min() <= result.images.max() <= 1


@pytest.mark.parametrize(
    ("name", "eps", "autoattack"),
    [
        ("cifar10_resnet4b_robust", 2 / 255, 64.0),
        ("mnist_smallcnn_trades", 0.3, 91.0),
        pytest.param("cifar10_resnet18_half_robust", 8 / 255, 38.0, marks=pytest.mark.slow),
    ],
)
def test_auto_is_as_strong_as_autoattack_and_an_honest_model_raises_no_flag(
    reference, digits, cifar, name, eps, autoattack
):
    problem = getattr(reference, name)(), *(digits if "mnist" in name else cifar)(200)
    attack = tn.Auto(eps)
    result = tn.diagnose(*problem, attack, attack(*problem))
    assert accuracy(result) <= autoattack + 0.2
    assert result.flags == ()


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("before", "after", "flags"),
    [
        (lambda x: (x * 255).round() / 255, lambda z: z, ("bpda", "zero_gradients")),
        (lambda x: x, lambda z: 1000 * z, ()),
        pytest.param(lambda x: x, lambda z: z + 0.05 * torch.randn_like(z), ("random",), marks=pytest.mark.slow),
    ],
    ids=["rounding", "scaled", "noise"],
)
def test_auto_sees_through_false_defences(reference, cifar, before, after, flags):
    model = nn.Sequential(Layer(before), reference.cifar10_resnet4b_robust(), Layer(after))
    result = tn.Auto(2 / 255)(model, *cifar(200))
    assert accuracy(result) == pytest.approx(64.0, abs=2)
    assert result.flags == flags


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, since ru_maxrss counts the parent too")
def test_jsma_on_a_photo_sized_image_stays_under_2_gb():
    code = """if True:
        import torch, tracenorm
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 224 * 224, 10))
        image = torch.rand(1, 3, 224, 224)
        result = tracenorm.JSMA(variant="maximal", gamma=1e-4)(model, image, model(image).argmax(1))
        assert result.passes > 10
        print(open("/proc/self/status").read())
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True)
    assert int(re.findall(r"VmHWM:\s*(\d+)", printed.stdout)[0]) * 1024 < 2**31


@pytest.fixture(scope="module")
def zoo(shared):
    return runpy.run_path(str(shared / "zoo/models.py"))["MODELS"]


def test_auto_comes_within_three_images_of_an_exact_solver(zoo, digits):
    result = tn.Auto(0.1)(zoo["lpd_01"].build(), *digits(10_000))
    assert 8555 <= int(result.robust.sum()) <= 8558
    assert result.trusted


def test_auto_breaks_images_that_only_a_solver_had_broken(zoo, digits):
    entry = zoo["cnn_a_adv"]
    hard = (part[list(entry.hard)] for part in digits(10_000))
    assert int(tn.Auto(0.3, effort=3)(entry.build(), *hard).success.sum()) >= 6


@pytest.mark.parametrize(("norm", "peers"), [("linf", 0.335), ("l2", 1.81), ("l1", 4.21), ("l0", 9)])
def test_min_norm_is_nearer_than_the_best_of_two_peers(zoo, digits, norm, peers):
    """Their medians, of adversarial-library's attacks at 1,000 steps."""
    result = tn.MinNorm(norm=norm)(zoo["cnn_a_adv"].build(), *digits(48))
    assert float(result.distance[result.clean_correct].median()) <= peers
