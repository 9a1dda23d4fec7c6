"""The six trust rules, for every attack."""

import copy
import random
from dataclasses import replace
from math import inf

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import tracenorm as tn
from tracenorm.evaluation.eight_bit import to_bytes

ATTACKS = {
    "fgsm": tn.FGSM(0.1),
    "fgm-l2": tn.FGM(0.5),
    "fgm-l1": tn.FGM(0.5, norm="l1"),
    "ifgsm": tn.IFGSM(0.1, 3),
    "mifgsm-l2": tn.MIFGSM(0.5, 3, norm="l2"),
    "pgd": tn.PGD(0.1, 3, restarts=2),
    "pgd-l2": tn.PGD(0.5, 3, norm="l2", loss="dlr"),
    "apgd": tn.APGD(0.1, 6),
    "fwnucl": tn.FWNucl(1.5, 4),
    "fwnucl-paper": tn.FWNucl(1.5, 4, "paper", start="random", restarts=2),
    "fwnucl-short": tn.FWNucl(1.5, 3, "short"),
    "fwnucl-line": tn.FWNucl(1.5, 3, "line_search"),
    "pgdnucl": tn.PGDNucl(1.5, 3),
    "pgdnucl-smoothed": tn.PGDNucl(1.5, 4, smoothing=0.2, restarts=2),
    "square": tn.Square(0.1, 8),
    "square-l2": tn.Square(0.5, 8, norm="l2"),
    "deepfool": tn.DeepFool(0.5, steps=6),
    "deepfool-linf": tn.DeepFool(0.1, norm="linf", steps=6),
    "cw": tn.CarliniWagner(0.5, steps=8, search_steps=2),
    "cw-linf": tn.CarliniWagner(0.1, norm="linf", steps=8, search_steps=2),
    "jsma": tn.JSMA(4, variant="maximal", gamma=0.2),
    "min-norm": tn.MinNorm(0.1, effort=0.05),
    "min-norm-nuclear": tn.MinNorm(1, norm="nuclear", effort=0.05),
    "pgd-soft": tn.PGD(0.1, 3, soft_gradients=True),
    "blindspot": tn.BlindSpot(tn.PGD(0.1, 3), 0.8, 0.05),
    **{
        f"auto-{norm}": tn.Auto(eps, norm=norm, effort=0.02)
        for norm, eps in [("linf", 0.1), ("l2", 0.5), ("nuclear", 1)]
    },
}
every_attack = pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)


class Untraceable(nn.Module):
    """Data-dependent control flow, work in place on the input, `view`, dropout and batch norm."""

    def __init__(self, channels, classes):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(channels, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.Dropout())
        self.head = nn.Linear(24, classes)

    def forward(self, images):
        features = self.features(images.sub_(0.5) if images.sum() >= 0 else images)
        return self.head(nn.functional.adaptive_avg_pool2d(features, 2).view(len(images), -1))


class SometimesWrong(nn.Module):
    """Class 0, but for 5% of its draws."""

    def forward(self, images):
        slip = (torch.rand(len(images), device=images.device) < 0.05) * 10.0
        return torch.stack([images.mean((1, 2, 3)) + 1, slip], 1)


def problem(seed=0, count=6, shape=(3, 6, 6), classes=4, dtype=torch.float32):
    torch.manual_seed(seed)
    model = Untraceable(shape[0], classes).to(dtype).eval()
    images = (torch.rand(count, *shape) * 1.6 - 0.3).clamp(0, 1).to(dtype)
    labels = model(images.clone()).argmax(1)
    labels[1:2] = (labels[1:2] + 1) % classes
    return model, images, labels


def reference_distance(attack, delta):
    name = attack.describe()["norm"].split("-")[0]
    if name == "nuclear":
        return torch.linalg.svdvals(delta).sum(-1).amax(-1)
    return delta.flatten(1).norm({"linf": inf, "l2": 2, "l1": 1, "l0": 0}[name], dim=1)


def centre(attack, images):
    return attack.shifted(images) if isinstance(attack, tn.BlindSpot) else images


@every_attack
@settings(max_examples=6)
@given(
    seed=st.integers(0, 99),
    count=st.integers(1, 5),
    shape=st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(2, 9)),
    classes=st.integers(2, 12),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16]),
    targeted=st.booleans(),
    early_stop=st.booleans(),
)
def test_results_are_feasible_and_judged_by_the_model(attack, seed, count, shape, classes, dtype, targeted, early_stop):
    model, images, labels = problem(seed, count, shape, classes, dtype)
    targets = (labels + 1) % classes if targeted else None
    result = replace(attack, early_stop=early_stop)(model, images, labels, targets=targets)
    assert result.images.dtype == dtype
    assert result.images.min() >= 0
    assert result.images.max() <= 1
    distance = reference_distance(attack, result.images.double() - centre(attack, images).double())
    assert (distance <= attack.eps * (1 + 1e-7)).all()
    reported = result.distance.isfinite()
    assert torch.allclose(result.distance[reported].double(), distance[reported], atol=1e-5)
    assert (reported == (result.success | (not attack.minimal))).all()
    predicted = model(result.images.clone()).argmax(1)
    assert torch.equal(result.success, predicted == targets if targeted else predicted != labels)
    assert torch.equal(result.first_success_step >= 0, result.success)
    assert torch.equal(result.clean_correct, model(centre(attack, images).clone()).argmax(1) == labels)
    if early_stop and not targeted:
        assert not result.distance[~result.clean_correct].any()


@every_attack
@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_an_attack_leaves_no_trace(attack, precision):
    model, images, labels = problem()
    model.train()
    model.features[0].eval().weight.requires_grad_(False)
    model.head.weight.grad = torch.ones_like(model.head.weight)
    before, pixels = copy.deepcopy(model), images.clone()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    inner = replace(getattr(attack, "attack", attack), precision=precision)
    with torch.inference_mode():
        inner(model, images.clone(), labels.clone())
    assert torch.equal(images, pixels)
    assert [module.training for module in model.modules()] == [module.training for module in before.modules()]
    for now, then in zip(model.state_dict().values(), before.state_dict().values(), strict=True):
        assert torch.equal(now, then)
        assert (now.stride(), now.dtype) == (then.stride(), then.dtype)
    assert [weight.requires_grad for weight in model.parameters()] == [False] + [True] * 5
    assert [weight.grad is None for weight in model.parameters()] == [True] * 4 + [False, True]
    assert model.head.weight.grad.eq(1).all()
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()
    assert (states[2] == np.random.get_state()[1]).all()


@every_attack
def test_draws_follow_the_seed_and_the_index(attack):
    model, images, labels = problem(dtype=torch.float64)
    whole = attack(model, images, labels)
    part = attack(model, images[3:], labels[3:], indices=torch.arange(3, 6))
    assert torch.allclose(whole.images[3:], part.images, atol=1e-6)
    assert torch.equal(whole.passes[3:], part.passes)


@every_attack
def test_radius_zero_returns_the_input(attack):
    model, images, labels = problem()
    result = replace(attack, eps=0)(model, images, labels)
    assert torch.equal(result.images, centre(attack, images))
    assert torch.equal(result.success, ~result.clean_correct)


@every_attack
def test_a_random_model_keeps_its_clean_accuracy_at_a_negligible_radius(attack):
    images, labels = torch.full((400, 1, 2, 2), 0.5), torch.zeros(400, dtype=torch.long)
    for result in attack.curve(SometimesWrong(), images, labels, [1e-9, 1e-8]):
        assert "random" in result.flags
        assert torch.equal(result.success, ~result.clean_correct)
        assert 0.02 < result.success.float().mean() < 0.09


@every_attack
def test_a_mask_confines_the_attack(attack):
    model, images, labels = problem()
    mask = torch.zeros(6, 6)
    mask[1:4, 2:] = 1
    inner = replace(getattr(attack, "attack", attack), mask=mask, early_stop=False)
    delta = inner(model, images, labels).images - images
    assert not delta[..., mask == 0].any()
    assert delta.any() or attack.minimal


@every_attack
def test_perturb_stays_feasible_and_leaves_training_intact(attack):
    model, images, labels = problem()
    model.train()
    with torch.autocast("cpu", torch.bfloat16):
        found = attack.perturb(model, images, labels)
        model(found.clone()).sum().backward()
    assert (reference_distance(attack, (found - centre(attack, images)).double()) <= attack.eps * 1.0001).all()
    assert model.training
    assert all(weight.grad is not None for weight in model.parameters())


@every_attack
def test_eight_bit_examples_are_feasible_and_judged_after_rounding(attack):
    model, images, labels = problem(count=12)
    saved = to_bytes(attack, model, images, labels, attack(model, images, labels))
    levels, clean = (saved.images * 255).round(), (centre(attack, images) * 255).round()
    assert torch.equal(levels / 255, saved.images)
    assert (reference_distance(attack, (levels - clean).double() / 255) <= attack.eps + 1e-8).all()
    assert torch.equal(saved.success, model(levels / 255).argmax(1) != labels)


def test_perturb_draws_afresh():
    model, images, labels = problem()
    attack = tn.PGD(0.1, 1, 0.01)
    assert not torch.equal(attack.perturb(model, images, labels), attack.perturb(model, images, labels))


def test_an_image_that_fools_only_the_copy_is_no_success():
    class Gullible(nn.Module):
        """Its copies, unlike itself, give in to a slight brightening."""

        def __init__(self, threshold=0.59):
            super().__init__()
            self.threshold = threshold

        def forward(self, images):
            brightness = images.mean((1, 2, 3))
            return torch.stack([torch.zeros_like(brightness), brightness - self.threshold * (brightness < 0.59)], 1)

        def __deepcopy__(self, memo):
            model = Gullible()
            model.forward = lambda images: self(images) + (0.51 < images.mean() < 0.59) * torch.tensor([0, 1.0])
            return model

    attack = tn.PGD(0.1, 10, 0.02, start="zero", precision="bfloat16")
    result = attack(Gullible(), torch.full((2, 1, 2, 2), 0.5), [0, 0])
    assert result.settings["precision"] == "bfloat16"
    assert result.first_success_step.tolist() == [5, 5]


def test_a_model_that_cannot_be_copied_is_attacked_as_it_is():
    model, images, labels = problem()
    model.handle = (number for number in ())
    result = tn.PGD(0.5, precision="bfloat16")(model, images, labels)
    assert result.settings["precision"] == "float32"
    assert result.success.any()


def test_a_curve_attacks_only_the_survivors_of_smaller_radii():
    model, images, labels = problem(count=40)
    large, small = tn.PGD(0, 5).curve(model, images, labels, [0.3, "20/255"])
    assert 1 < small.success.sum() < large.success.sum()
    assert torch.equal(large.images[small.success], small.images[small.success])
    assert torch.equal(large.passes[small.success], small.passes[small.success])


def test_no_images():
    assert len(tn.PGD(0.1)(nn.Flatten(), torch.zeros(0, 1, 2, 2), []).success) == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_attack
def test_on_a_gpu(attack):
    model, images, labels = problem()
    result = attack(model.cuda(), images, labels)
    assert torch.equal(result.success, model(result.images.cuda()).argmax(1).cpu() != labels)


def test_the_late_steps_of_square_do_not_depend_on_the_other_images():
    model, images, labels = problem(count=12, dtype=torch.float64)
    attack = tn.Square(0.05, 230, p_init=0.1)
    whole = attack(model, images, labels)
    assert 0 < (whole.first_success_step > 0).sum() < 11
    for row in (~whole.success).nonzero()[:2]:
        assert torch.equal(attack(model, images[row], labels[row], indices=row).images, whole.images[row])


def test_auto_perturbs_towards_soft_labels():
    model, images, _ = problem()
    soft = model(images.clone()).softmax(1)
    assert (tn.Auto(0.1, loss="cross_entropy", effort=0.1).perturb(model, images, soft) - images).abs().max() > 0.09


@pytest.mark.parametrize("eps", [0, 0.1])
def test_what_an_attack_returns_never_shares_the_callers_memory(eps):
    model, images, labels = problem()
    attack, before = tn.PGD(eps, 2), images.clone()
    attack(model, images, labels).images.zero_()
    attack.perturb(model, images, labels).zero_()
    assert torch.equal(images, before)


def test_a_segment_function_cannot_spoil_the_images():
    model, images, labels = problem()
    before = images.clone()
    ball = tn.GroupBall(lambda batch: batch.mul_(2).mean(1).long())
    assert tn.FWNucl(1, 2, norm=ball)(model, images, labels).images.max() <= 1
    assert torch.equal(images, before)


def test_a_set_that_holds_nothing_is_refused():
    class Empty(tn.NuclearBall):
        def norm(self, delta):
            return super().norm(delta) + 2

    with pytest.raises(tn.InputError, match="norm of zero"):
        tn.FGSM(1, norm=Empty())(*problem())
