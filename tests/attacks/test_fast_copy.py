"""The fast copy computes what the model does."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tracenorm.attacks.convolutions import quicker
from tracenorm.attacks.fast_copy import fast_copy
from tracenorm.models.architectures import ARCHITECTURES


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


@pytest.mark.parametrize("name", ["lenet", "smallcnn", "resnet18", "preactresnet18"])
def test_the_copy_of_a_network_has_its_logits_and_gradients(name):
    torch.manual_seed(0)
    model, images = ARCHITECTURES[name]((3, 20, 20), 5), torch.rand(4, 3, 20, 20)
    model(images)  # gives batch norm statistics worth folding
    model.eval()
    with torch.no_grad():
        copy, _ = fast_copy(model, images, bfloat16=False)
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
        copy, _ = fast_copy(model.eval(), images, bfloat16=False)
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
    copy, _ = fast_copy(Attention(), images, bfloat16=False)
    torch.testing.assert_close(outputs_and_gradient(copy, images), outputs_and_gradient(Attention(), images))


def test_making_the_copy_leaves_the_models_layers_in_their_order():
    model = ARCHITECTURES["lenet"]((1, 8, 8), 3).eval()
    layers = list(model.modules())
    fast_copy(model, torch.rand(2, 1, 8, 8), bfloat16=False)
    assert list(model.modules()) == layers
