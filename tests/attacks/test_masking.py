"""False defences are seen through and flagged, and bad input is refused."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import tracenorm as tn
from tracenorm.flags import MEANINGS


class Wrapped(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, images):
        return self.after(self.model(self.before(images)))


class Backward(torch.autograd.Function):
    """The identity, with a gradient of the caller's choice."""

    @staticmethod
    def forward(ctx, images, change):
        ctx.change = change
        return images.clone()

    @staticmethod
    def backward(ctx, gradient):
        return ctx.change(gradient), None


@pytest.fixture
def honest():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 4)).requires_grad_(False)
    images = (torch.rand(200, 3, 4, 4) * 255).round() / 255
    model[3].weight *= 30
    model[3].bias -= model(images).mean(0)
    return model, images, model(images).argmax(1)


def evaluate(attack, model, images, labels):
    return tn.diagnose(model, images, labels, attack, attack(model, images, labels))


FALSE_DEFENCES = {
    "rounding": ({"before": lambda x: (x * 255).round() / 255}, {"zero_gradients", "bpda"}),
    "bytes": ({"before": lambda x: (x * 255).round().byte() / 255}, {"missing_gradients", "bpda"}),
    "numpy": ({"before": lambda x: torch.from_numpy(x.numpy().copy())}, {"missing_gradients", "bpda"}),
    "scaled": ({"after": lambda z: 1000 * z}, set()),
    "softmax": ({"after": lambda z: (10 * z).softmax(1)}, {"probabilities"}),
    "noise": ({"after": lambda z: z + 0.01 * torch.randn_like(z)}, {"random"}),
}


@pytest.mark.parametrize(("wrapping", "flags"), FALSE_DEFENCES.values(), ids=FALSE_DEFENCES)
def test_auto_sees_through_a_false_defence(honest, wrapping, flags):
    model, images, labels = honest
    attack = tn.Auto(4 / 255, effort=0.3)
    truth, found = (evaluate(attack, net, images, labels) for net in (model, Wrapped(model, **wrapping)))
    assert truth.flags == ()
    assert 0.2 < truth.success.float().mean() < 0.8
    assert abs(int(found.success.sum()) - int(truth.success.sum())) <= 4
    assert set(found.flags) == flags <= set(MEANINGS)
    assert found.trusted


def test_a_gradient_that_cannot_be_restored_is_not_trusted(honest):
    model, images, labels = honest
    opaque = Wrapped(model, after=torch.Tensor.detach)
    plain, auto = (attack(opaque, images, labels) for attack in (tn.PGD(0.03, 3), tn.Auto(0.03, effort=0.1)))
    assert plain.flags == auto.flags == ("missing_gradients",)
    assert not plain.trusted
    assert auto.success.sum() > 2 * plain.success.sum()


def test_auto_searches_blindly_where_every_gradient_is_zero(honest):
    model, images, labels = honest
    flat = Wrapped(model, after=lambda logits: logits.detach() + 0 * logits)
    truth, found = (tn.Auto(0.02, effort=0.2)(net, images, labels) for net in (model, flat))
    assert (found.flags, found.trusted) == (("zero_gradients",), False)
    assert found.success.sum() >= 0.9 * truth.success.sum()


def test_diagnose_takes_what_a_call_takes(honest):
    model, images, labels = honest
    attack = tn.PGD(0.01)
    result = attack(model, images, labels.tolist(), targets=3)
    assert tn.diagnose(model, images, labels.tolist(), attack, result, targets=3).trusted


def test_misleading_gradients_are_flagged(honest):
    model, images, labels = honest
    result = evaluate(tn.PGD(0.1), Wrapped(model, after=lambda z: Backward.apply(z, torch.neg)), images, labels)
    assert set(result.flags) == {"gradient_free_wins", "unbounded_fails", "misleading_gradients", "weak_attack"}
    assert not result.trusted


def test_too_short_a_run_is_flagged(honest):
    assert "one_step_wins" in evaluate(tn.PGD(0.1, 2, 1e-4, start="zero"), *honest).flags


def test_a_nan_gradient_entry_does_not_spoil_the_image(honest):
    model, images, labels = honest
    model[1].weight[:, ::4] = 0  # So the first column's gradient is truly zero, and needs no repair.
    labels = model(images).argmax(1)
    spoiled = Wrapped(model, lambda x: Backward.apply(x, lambda g: g.index_fill(3, torch.tensor([0]), torch.nan)))
    result = tn.PGD(1, norm="l2")(spoiled, images, labels)
    assert result.flags == ("nan_gradients",)
    assert result.success.float().mean() > 0.9


def test_restarts_keep_the_worst_case_of_each_image(honest):
    once, thrice = (tn.PGD(0.1, 1, 1e-4, restarts=restarts)(*honest).success for restarts in (1, 3))
    assert (thrice >= once).all()
    assert thrice.sum() > once.sum()


def test_a_single_draw_is_recorded_and_not_trusted(honest):
    model, images, labels = honest
    noisy = Wrapped(model, lambda x: x + 0.1 * torch.randn_like(x))
    single, default = (tn.PGD(0.03, 2, draws=draws)(noisy, images, labels) for draws in (1, None))
    assert (single.settings["draws"], single.trusted) == (1, False)
    assert (default.settings["draws"], default.trusted) == (8, True)


def test_bpda_and_eot_change_the_gradient_alone():
    torch.manual_seed(0)
    inputs = torch.tensor([0.3, 1.6], requires_grad=True)
    outputs = tn.BPDA(torch.round, torch.square)(inputs)
    assert outputs.tolist() == [0, 2]
    assert torch.allclose(torch.autograd.grad(outputs.sum(), inputs)[0], 2 * inputs)
    outputs = tn.EOT(nn.Dropout(), 400)(inputs)
    assert ((outputs == 0) | (outputs == 2 * inputs)).all()
    assert torch.autograd.grad(outputs.sum(), inputs)[0].tolist() == pytest.approx([1, 1], abs=0.15)


def test_the_blind_spot_ball_is_centred_on_the_shifted_image(honest):
    model, images, labels = honest
    result = tn.BlindSpot(tn.PGD(0.02), scale=0.5, shift=0.1)(model, images, labels)
    shifted = 0.5 * images + 0.35
    assert (result.images - shifted).abs().max() <= 0.02 + 1e-6
    assert torch.equal(result.extras["strict_success"], tn.PGD(0.01)(model, shifted, labels).success)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x * 2 - 1, y), "normalise inside the model"),
        (lambda x, y: (x.index_fill(0, y[:1], torch.nan), y), "NaN pixels"),
        (lambda x, y: ((x * 255).byte(), y), "divide bytes"),
        (lambda x, y: (x.flatten(1), y), r"\(N, C, H, W\)"),
        (lambda x, y: (x, y + 4), "out of range"),
        (lambda x, y: (x, y[:5]), "one whole number for each"),
    ],
)
def test_bad_images_and_labels_are_refused(honest, change, message):
    with pytest.raises(tn.InputError, match=message):
        tn.PGD(0.1)(honest[0], *change(*honest[1:]))


def test_rounding_error_below_zero_is_accepted(honest):
    model, images, labels = honest
    assert tn.FGSM(0)(model, images - 3e-8, labels).images.min() == 0


@pytest.mark.parametrize(
    "settings",
    [{"eps": value} for value in (-1, float("nan"), float("inf"), "8/0", "big", None)]
    + [{"eps": 1} | extra for extra in ({"steps": 0}, {"norm": "l7"}, {"loss": "mse"}, {"start": "middle"})],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(tn.InputError):
        tn.PGD(**settings)


def test_the_python_interface_imports_neither_lightning_nor_hydra():
    code = (
        "import sys, tracenorm; assert 'torch' not in sys.modules; tracenorm.Auto, tracenorm.load; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pytorch_lightning", "hydra"} & set(loaded)


class Thresholded(nn.Module):
    """Class 1 once enough pixels pass 0.25, and blind to anything below."""

    def forward(self, images):
        ink = (images - 0.25).relu().sum((1, 2, 3)) + 1e-6 * (0.5 - images).sum((1, 2, 3))
        return torch.stack([torch.full_like(ink, 0.2), ink], 1)


def test_smoothing_finds_what_lies_past_a_threshold():
    images, labels = torch.zeros(32, 1, 8, 8), torch.zeros(32)
    plain, smoothed = (tn.PGDNucl(2, smoothing=noise)(Thresholded(), images, labels) for noise in (0, 0.2))
    assert not plain.success.any() and smoothed.success.all()
