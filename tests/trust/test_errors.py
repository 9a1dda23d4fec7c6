"""An error ends in an exception or an untrusted figure, never in a result."""

import pytest
import torch
from toy_models import Around, brief, convolutional, eight_bit, every_kind

import tracenorm as tn
from tracenorm.training import NFGSM, Adversarial, Trades


def spoiled(value):
    """Logits of this value on every image that is off the 8-bit grid."""

    def forward(images, net):
        moved = ((images - eight_bit(images)).abs() > 1e-6) | (images == 0) | (images == 1)
        return net(images).masked_fill(moved.flatten(1).any(1, keepdim=True), value)

    return forward


@every_kind
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_logits_that_are_not_numbers_are_no_success_and_no_robustness(kind, value):
    network, images, labels = convolutional(6)
    attack = tn.BlindSpot(brief(tn.PGD), 1) if kind is tn.BlindSpot else brief(kind)
    result = attack(Around(spoiled(value), network), images, labels)
    assert "nan_logits" in result.flags and not result.trusted
    assert not result.success.any()


def test_nan_on_one_clean_image_is_refused():
    network, images, labels = convolutional()
    model = Around(lambda x, net: net(x) / (x != images[17]).flatten(1).any(1, keepdim=True) * 0, network)
    with pytest.raises(tn.InputError, match="NaN on clean images"):
        tn.FGSM(0.01)(model, images, labels)


def failing_backwards(after):
    """A network whose backward passes fail, after this many have gone well."""
    network, images, labels = convolutional()
    passes = iter(range(10**6))

    def fail(gradient):
        if next(passes) >= after:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def forward(x, net):
        if x.requires_grad:
            x.register_hook(fail)
        return net(x)

    return Around(forward, network), images, labels


@pytest.mark.parametrize("after", [0, 4])
@pytest.mark.parametrize("attack", [tn.PGD(0.01), tn.Auto(0.01), tn.FWNucl(0.1, precision="bfloat16"), tn.DeepFool()])
def test_a_failed_backward_pass_reaches_the_caller(attack, after):
    with pytest.raises(RuntimeError, match="illegal memory access"):
        attack(*failing_backwards(after))


@pytest.mark.parametrize("defence", [Adversarial, NFGSM, Trades])
def test_training_stops_rather_than_go_on_with_clean_images(defence):
    failing, images, labels = failing_backwards(0)
    network = failing.parts[0]
    faults = [
        (failing, "illegal memory access"),
        (Around(lambda x, net: net[1:](net[0](x).detach()), network), "no gradient"),
        (Around(lambda x, net: net[1:](net[0](x).round()), network), "no gradient"),
        (Around(lambda x, net: net[1:]((z := net[0](x)) + (0 * z).sqrt()), network), "no gradient"),
        (Around(spoiled(torch.nan), network), "NaN|no gradient"),
    ]
    for model, message in faults:
        with pytest.raises((RuntimeError, tn.InputError), match=message):
            defence(model, [tn.PGD(0.01, 2)]).loss(images, labels)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_a_pass_that_runs_out_of_memory_is_halved(error):
    network, images, labels = convolutional()

    def small_memory(x, net):
        if len(x) > 5:
            raise error
        return net(x)

    result = tn.PGD(0.012)(Around(small_memory, network), images, labels)
    assert result.success.tolist() == tn.PGD(0.012)(network, images, labels).success.tolist()
