"""A success holds for the image alone, on the model as it was given, and the model stays as it was given."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from second_device import tf32
from torch import nn
from torch.ao import quantization
from toy_models import brief, classes_alone, convolutional, every_kind

import tracenorm as tn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Drifts(nn.Module):
    """Its `offset` is zero at first, and `adapt` changes it."""

    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(6, 6, 6))

    def forward(self, features):
        shifted = features + self.read()
        self.adapt(features.detach())
        return shifted

    def read(self):
        return self.offset.clone()

    def adapt(self, features):
        self.offset.data += features.mean(0)


class Learns(Drifts):
    def __init__(self):
        super().__init__()
        self.optimizer = torch.optim.Adam(self.parameters(), 0.1)

    @torch.enable_grad()
    def adapt(self, features):
        (features + self.offset).square().sum().backward()
        self.optimizer.step()


class Memory:
    def __init__(self):
        self.total = np.zeros((6, 6, 6), np.float32)


class Remembers(Drifts):
    def __init__(self):
        super().__init__()
        self.memory = Memory()

    def read(self):
        return torch.tensor(self.memory.total)

    def adapt(self, features):
        self.memory.total += features.mean(0).numpy()


class AdaptsToLargeBatches(Drifts):
    def adapt(self, features):
        if len(features) > 8:
            super().adapt(features)


class NoticesGradients(Drifts):
    def forward(self, features):
        return super().forward(features) if features.requires_grad else features + self.read()


STATEFUL = [Drifts, Learns, Remembers, AdaptsToLargeBatches, NoticesGradients]


@pytest.mark.parametrize("attack", [tn.PGD(0.012, 8), tn.PGD(0.012, 8, precision="bfloat16")], ids=["plain", "copy"])
@pytest.mark.parametrize("layer", STATEFUL)
def test_a_model_with_state_is_attacked_as_it_was_given_and_stays_so(layer, attack):
    plain, images, labels = convolutional()
    model = convolutional(middle=layer())[0]
    result = attack(model, images, labels)
    assert not model[1].read().any() and model[1].offset.grad is None
    assert result.trusted and "stateful" in result.flags
    assert result.success.tolist() == attack(plain, images, labels).success.tolist()


class CentresLargeBatches(nn.Module):
    def forward(self, features):
        return features - features.mean(0) + features.mean() if len(features) > 8 else features


class AlwaysTraining(nn.BatchNorm2d):
    def train(self, mode=True):
        return super().train(True)


BATCHWISE = {
    "batch statistics": lambda: nn.BatchNorm2d(6, track_running_stats=False),
    "batch norm that stays in training": lambda: AlwaysTraining(6),
    "large batches only": CentresLargeBatches,
    "running observer": lambda: quantization.FakeQuantize(quant_min=0, quant_max=15),
}


@pytest.mark.parametrize("name", BATCHWISE)
def test_a_model_that_looks_at_its_batch_is_named_and_stays_as_it_was(name):
    model, images, labels = convolutional(middle=BATCHWISE[name]())
    before = deepcopy(model.state_dict())
    result = tn.PGD(0.012, 8)(model, images, labels)
    assert "batch_dependent" in result.flags and not result.trusted
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_quantisation_aware_model_with_frozen_observers_is_trusted():
    network, images, _ = convolutional()
    model = quantization.QuantWrapper(network).train()
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    model = quantization.prepare_qat(model).eval()
    model(images)
    labels = classes_alone(model.apply(quantization.disable_observer), images)
    result = tn.PGD(0.03)(model, images, labels)
    assert result.trusted and result.success.float().mean() > 0.7
    assert torch.equal(result.success, classes_alone(model, result.images) != labels)


@every_kind
def test_under_tf32_every_success_holds_alone(kind):
    model, images, labels = convolutional(12)
    with tf32():
        assert not torch.allclose(model(images)[:1], model(images[:1]), atol=1e-4)
        result = brief(kind)(model, images, labels)
    assert result.flags == () and result.success.any()
    assert torch.equal(result.success, classes_alone(model, result.images) != labels)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_the_callers_matmul_precision_is_off_for_the_verdict_and_back_afterwards():
    network, images, labels = convolutional()
    seen = set()

    def model(x):
        seen.add((torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32))
        return network(x)

    torch.set_float32_matmul_precision("high")
    try:
        tn.FGSM(0.01)(model, images, labels)
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("high", True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert ("highest", False) in seen
