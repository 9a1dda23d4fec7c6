"""Soft gradients against their formulas, and on the forms that a model can take."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import tracenorm as tn
from tracenorm.runtime.optimize.soft_gradients import Softened, Widths

WIDTH = torch.full((2, 1, 1, 1), 0.4)


def soft_gradient(function):
    inputs = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    with Softened(Widths.of([WIDTH / 2])):
        outputs = function(inputs * 1)
    assert torch.equal(outputs, function(inputs.detach().clone()))
    return inputs.detach(), torch.autograd.grad(outputs.sum(), inputs)[0]


def ignoring_the_result(values):
    values.relu_()
    return values


@pytest.mark.parametrize(
    "relu", [F.relu, torch.relu, nn.ReLU(inplace=True), ignoring_the_result, torch.ops.aten.relu.default]
)
def test_a_rectifier_in_any_form_gets_a_sigmoid_slope(relu):
    inputs, gradient = soft_gradient(relu)
    assert torch.allclose(gradient, (inputs / 0.2).sigmoid())


@pytest.mark.parametrize("function", [nn.SiLU(inplace=True), F.gelu, torch.tanh, nn.LeakyReLU(0.3), torch.sign])
def test_other_activations_get_a_secant_slope(function):
    inputs, gradient = soft_gradient(function)
    assert torch.allclose(gradient, (function(inputs + 0.6) - function(inputs - 0.6)) / 1.2, atol=1e-6)


def test_max_pooling_gets_the_gradient_of_logsumexp():
    inputs, gradient = soft_gradient(nn.MaxPool2d(2))
    pooled = 0.2 * F.avg_pool2d((inputs.requires_grad_() / 0.2).exp(), 2).log()
    assert torch.allclose(gradient, torch.autograd.grad(pooled.sum(), inputs)[0], atol=1e-5)


class Threshold(nn.Module):
    """Class 1 wins once a pattern is strong enough, and until then the model is flat but for a faint decoy."""

    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("pattern", torch.randn(256, 8, generator=generator).sign())
        self.register_buffer("decoy", torch.randn(256, 1, generator=generator))

    def forward(self, images):
        centred = images.flatten(1) - 0.5
        return F.pad(F.relu(centred @ self.pattern - 5).sum(1, keepdim=True) + 0.002 * centred @ self.decoy - 1, (1, 0))


IMAGES, LABELS = 0.5 + 0.01 * torch.randn(8, 1, 16, 16, generator=torch.Generator().manual_seed(1)), [0] * 8


@pytest.mark.parametrize("attack", [(tn.PGD, 0.1, "linf"), (tn.PGD, 1.6, "l2"), (tn.FWNucl, 3.5, "nuclear")], ids=str)
def test_they_find_a_unit_that_the_true_gradient_cannot_see(attack):
    kind, eps, norm = attack
    plain, soft = (kind(eps, norm=norm, soft_gradients=on)(Threshold(), IMAGES, LABELS) for on in (False, True))
    assert (plain.success.sum(), soft.success.sum()) == (0, 8)


def test_auto_finds_it_too_with_no_random_search():
    result = tn.Auto(0.1)(Threshold(), IMAGES, LABELS)
    assert result.success.all()
    assert result.passes.max() < 100


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "hide", [torch.jit.script, lambda model: lambda images: checkpoint(model, images, use_reentrant=False)]
)
def test_they_stand_aside_on_a_model_that_they_cannot_see_into(hide):
    model = hide(Threshold())
    plain, soft = (tn.PGD(0.1, soft_gradients=on)(model, IMAGES, LABELS) for on in (False, True))
    assert torch.equal(plain.images, soft.images)
