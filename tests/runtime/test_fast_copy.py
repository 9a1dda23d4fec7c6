"""The fast copy computes what the model does."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import tracenorm as tn
from tracenorm.models.architectures import ARCHITECTURES
from tracenorm.runtime.optimize.convolutions import Wide, quicker
from tracenorm.runtime.optimize.fast_copy import FastCopy


def outputs_and_gradient(forward, images):
    images = images.clone().requires_grad_()
    outputs = forward(images)
    return outputs, torch.autograd.grad(outputs.flatten().dot(torch.arange(outputs.numel()).sin().to(outputs)), images)


@settings(max_examples=150)
@given(
    channels=st.integers(1, 4),
    kernel=st.integers(1, 7),
    stride=st.integers(1, 2),
    padding=st.integers(0, 4),
    depthwise=st.booleans(),
    size=st.tuples(st.integers(7, 15), st.integers(7, 15)),
)
def test_a_stand_in_has_the_gradient_of_its_convolution(channels, kernel, stride, padding, depthwise, size):
    outputs, stride, groups = (channels, 2, channels) if depthwise else (5, stride, 1)
    conv = nn.Conv2d(channels, outputs, max(kernel, stride, padding + 1), stride, padding, groups=groups)
    conv.double().requires_grad_(False)
    images = torch.rand(2, channels, *size).double()
    torch.testing.assert_close(outputs_and_gradient(quicker(conv), images), outputs_and_gradient(conv, images))


@settings(max_examples=40)
@given(size=st.tuples(st.integers(1, 13), st.integers(1, 13)), outputs=st.integers(128, 131), bias=st.booleans())
def test_winograds_method_gives_the_convolution_and_its_gradient(size, outputs, bias):
    conv = nn.Conv2d(129, outputs, 3, padding=1, bias=bias).double().requires_grad_(False)
    images, stand_in = torch.rand(16, 129, *size).double(), Wide(conv)
    conv.weight.mul_(-2)
    stand_in.refresh()
    truth = outputs_and_gradient(lambda x: conv(x).relu_(), images)
    conv.weight.zero_()  # Only the transformed kernel can give the answer now.
    torch.testing.assert_close(outputs_and_gradient(lambda x: stand_in(x).relu_(), images), truth)


def test_mixed_precision_training_leaves_winograds_kernel_in_float32():
    with torch.autocast("cpu", torch.bfloat16):
        assert Wide(nn.Conv2d(4, 4, 3, padding=1)).kernel.dtype == torch.float32


@pytest.mark.parametrize(("precision", "exact"), [("float32", True), ("bfloat16", False)])
def test_only_a_float32_copy_counts_as_exact(precision, exact):
    torch.manual_seed(0)
    model, images = tn.ReferenceModel(ARCHITECTURES["lenet"]((1, 16, 16), 5).eval()), torch.rand(8, 1, 16, 16)
    model.examine(images)
    with model.evaluating(images):
        copy = model.stand_ins.fast_copy(images, precision, 0.03, differentiated=False)
    assert (copy.precision, copy.error == 0) == (precision, exact)


@pytest.mark.parametrize("name", ["lenet", "smallcnn", "resnet18", "preactresnet18"])
def test_the_copy_of_a_network_has_its_logits_and_gradients(name):
    torch.manual_seed(0)
    model, images = ARCHITECTURES[name]((3, 20, 20), 5), torch.rand(4, 3, 20, 20)
    model(images)  # gives batch norm statistics worth folding
    model.eval()
    with torch.no_grad():
        copy = FastCopy(model, images, bfloat16=False)
    found, (truth, (gradient,)) = outputs_and_gradient(copy, images), outputs_and_gradient(model, images)
    torch.testing.assert_close(found[0], truth, rtol=1e-4, atol=1e-4)
    assert (found[1][0] - gradient).norm() < 0.02 * gradient.norm()


def batch_norms_run(forward, images):
    with torch.profiler.profile() as profile:
        forward(images)
    return sum(event.count for event in profile.key_averages() if event.key == "aten::batch_norm")


class NormThenTanh(nn.BatchNorm2d):
    def forward(self, features):
        return super().forward(features).tanh()


class Shortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)

    def forward(self, features):
        features = self.conv(features)
        return torch.cat([features, self.norm(features)], 1)


def test_batch_norm_inside_another_layer_is_folded_unless_its_input_has_a_second_reader():
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Conv2d(3, 4, 3), NormThenTanh(4), Shortcut()), torch.rand(4, 3, 8, 8)
    model(images)
    with torch.no_grad():
        copy = FastCopy(model.eval(), images, bfloat16=False)
    assert (batch_norms_run(model, images), batch_norms_run(copy, images)) == (2, 1)
    torch.testing.assert_close(outputs_and_gradient(copy, images), outputs_and_gradient(model, images))


@pytest.mark.parametrize(
    "options", [{}, {"scale": 3.0}, {"is_causal": True}, {"attn_mask": torch.eye(6, dtype=torch.bool)}]
)
def test_the_copy_attends_as_the_model_does(options):
    class Attention(nn.Module):
        def forward(self, images):
            return nn.functional.scaled_dot_product_attention(images, 2 * images.flip(2), images.sin(), **options)

    images = torch.rand(2, 3, 6, 5)
    copy = FastCopy(Attention(), images, bfloat16=False)
    torch.testing.assert_close(outputs_and_gradient(copy, images), outputs_and_gradient(Attention(), images))


def test_making_the_copy_leaves_the_models_layers_in_their_order():
    model = ARCHITECTURES["lenet"]((1, 8, 8), 3).eval()
    layers = list(model.modules())
    FastCopy(model, torch.rand(2, 1, 8, 8), bfloat16=False)
    assert list(model.modules()) == layers


class Recomputed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.Tanh())
        self.block[1].running_var.uniform_(0.01, 2)
        self.head, self.reentrant = nn.Linear(6 * 36, 4), reentrant

    def forward(self, images):
        if self.reentrant:
            return self.head(Recompute.apply(images, self.block).flatten(1))
        return self.head(checkpoint(self.block, images, use_reentrant=False).flatten(1))


class Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx, images, block):
        ctx.images, ctx.block = images.detach(), block
        return block(images)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            return *torch.autograd.grad(ctx.block(ctx.images.requires_grad_()), ctx.images, gradient), None


def with_a_surrogate_gradient():
    model = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(54, 4))
    model[1].register_full_backward_hook(lambda layer, inputs, outputs: outputs)
    model[0].bias.data -= 0.5
    return model


@pytest.mark.parametrize("build", [lambda: Recomputed(True), lambda: Recomputed(False), with_a_surrogate_gradient])
def test_a_model_with_its_own_backward_pass_keeps_it(build):
    torch.manual_seed(0)
    model, images, labels = build().eval(), torch.rand(4000, 3, 8, 8), torch.zeros(4000, dtype=torch.long)
    attack = tn.FGSM(0.05, early_stop=False, loss=lambda logits, _: logits[:, 1])
    leaf = images.clone().requires_grad_()
    truth = (images + 0.05 * torch.autograd.grad(model(leaf)[:, 1].sum(), leaf)[0].sign()).clamp(0, 1)
    assert ((attack(model, images, labels).images - truth).abs() > 1e-3).float().mean() < 1e-3


class EitherNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norms = nn.Conv2d(3, 4, 8), nn.ModuleList(nn.BatchNorm2d(4) for _ in range(2))
        for norm in self.norms:
            norm.running_var.uniform_(0.01, 2)

    def forward(self, images):
        return self.norms[int(torch.randint(2, ()))](self.conv(images)).flatten(1)


def test_a_copy_that_froze_one_draw_of_a_random_model_is_refused():
    torch.manual_seed(0)
    model, images = tn.ReferenceModel(EitherNorm().eval()), torch.rand(8, 3, 8, 8)
    model.examine(images)
    with model.evaluating(images):
        assert model.stand_ins.fast_copy(images, "float32", 0.03, differentiated=False) is None


@pytest.mark.parametrize("attack", [tn.IFGSM(0.1), tn.MIFGSM(0.1), tn.PGD(0.1, 10, 0.01)])
def test_steps_too_short_to_cross_the_ball_are_exact(attack):
    model, images = ARCHITECTURES["lenet"]((1, 16, 16), 3).eval(), torch.rand(100, 1, 16, 16)
    assert attack(model, images, model(images).argmax(1)).settings["precision"] == "float32"
