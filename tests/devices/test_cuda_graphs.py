"""A replayed pass is the pass that the model would have made."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from toy_models import Around, convolutional

import tracenorm as tn
from tracenorm.runtime.optimize.soft_gradients import Widths

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def first_two(logits, _):
    return logits[:, :2]


def copied(network, images):
    model = tn.ReferenceModel(network)
    model.examine(images)
    with model.evaluating(images):
        return model, model.stand_ins.fast_copy(images, "float32", 0.03, differentiated=True)


def assert_replays_agree(runner, widths=None):
    """On fresh images and widths each time, in two sizes by turns. Returns the passes that ran in Python."""
    calls = []
    counted = replace(runner, forward=lambda images: calls.append(1) or runner.forward(images))
    for count in (5, 100) * 8:
        images = torch.rand(count, 3, 8, 8, device="cuda")
        soft = widths and Widths(torch.rand(count, 1, device="cuda") + 0.1, widths)
        expected = replace(runner, graphs=None).gradients(images, first_two, soft)
        torch.testing.assert_close(counted.gradients(images, first_two, soft), expected, rtol=0.02, atol=2e-3)
    return len(calls)


@pytest.mark.parametrize("widths", [None, (torch.Size([1, 1, 1]),)], ids=["true", "soft"])
def test_replays_give_the_logits_and_gradients_of_plain_passes(widths):
    network, images, _ = (part.cuda() for part in convolutional(8))
    assert assert_replays_agree(copied(network, images)[1], widths) <= 8


def test_a_model_that_reads_a_value_is_not_replayed():
    network, images, _ = (part.cuda() for part in convolutional(8))
    branching = Around(lambda x, net: net(x if x.flatten()[0] > -1 else 1 - x), network)
    assert assert_replays_agree(copied(branching, images)[1]) >= 16


@pytest.mark.parametrize("moves", [False, True])
def test_replays_follow_the_weights_in_training(moves):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)).cuda()
    images = torch.rand(8, 3, 8, 8, device="cuda")
    model, runner = copied(network.eval(), images)
    for _ in range(5):
        runner.logits(images)
    for weight in network.parameters():
        weight.data = (weight.data.clone() if moves else weight.data).uniform_(-0.2, 0.2)
    model.weights_changed()
    with model.evaluating(images):
        runner = model.stand_ins.fast_copy(images, "float32", 0.03, differentiated=True)
        torch.testing.assert_close(runner.logits(images), network(images), rtol=0.01, atol=5e-3)
