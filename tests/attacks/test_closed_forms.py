"""Linear models, whose best perturbations are known, and peers."""

from dataclasses import replace
from itertools import combinations
from math import inf

import foolbox
import pytest
import torch
import torchattacks
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tracenorm as tn
from tracenorm.attacks.apgd import checkpoints
from tracenorm.attacks.jsma import best_pair


def linear(classes, count=8, shape=(3, 8, 8), scale=1.0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), classes)).requires_grad_(False)
    model[1].weight *= scale
    model[1].bias.copy_(-model[1].weight.sum(1) / 2)
    images = 0.4 + 0.2 * torch.rand(count, *shape)
    return model, images, model(images).argmax(1)


def dual_norm(normals, norm):
    if norm == "nuclear":
        return torch.linalg.svdvals(normals)[..., 0].sum(-1)
    return normals.flatten(-3).norm({"linf": 1, "l2": 2, "l1": inf}[norm], dim=-1)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e4])
@pytest.mark.parametrize(
    ("attack", "share"),
    [
        *[
            (kind(0.1, norm=norm), 1)
            for kind in (tn.FGM, tn.IFGSM, tn.MIFGSM, tn.PGD, tn.APGD)
            for norm in ("linf", "l2")
        ],
        *[(tn.Auto(0.1, norm=norm, effort=0.2), 1) for norm in ("linf", "l2", "nuclear")],
        *[(tn.FWNucl(0.1, schedule=schedule), 1) for schedule in ("harmonic", "short", "line_search")],
        (tn.FWNucl(0.1, 20, "paper"), 20 / 22),
        (tn.FGSM(0.1), 1),
        (tn.FGM(0.1, norm="l1"), 1),
        (tn.PGDNucl(0.1), 1),
    ],
    ids=lambda value: f"{type(value).__name__}-{getattr(value, 'norm', '')}",
)
def test_fixed_radius_attacks_reach_the_optimum(attack, share, scale):
    model, images, labels = linear(2, scale=scale)
    normals = (model[1].weight[1 - labels] - model[1].weight[labels]).view_as(images)
    result = replace(attack, early_stop=False)(model, images, labels)
    gain = ((result.images - images) * normals).sum((1, 2, 3)) / (0.1 * dual_norm(normals, attack.norm))
    assert gain.tolist() == pytest.approx([share] * 8, abs=2e-3)


@pytest.mark.parametrize(
    ("classes", "scale", "targeted"), [(2, 1, False), (2, 1000, False), (2, 1, True), (10, 1, False), (10, 0.01, False)]
)
@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("kind", [tn.DeepFool, tn.CarliniWagner])
def test_minimal_attacks_come_within_five_percent(kind, norm, classes, scale, targeted):
    model, images, labels = linear(classes, 32, scale=scale)
    logits, weight = model(images), model[1].weight
    slopes = dual_norm((weight[None] - weight[labels, None]).view(32, classes, 3, 8, 8), norm)
    exact = ((logits.amax(1, keepdim=True) - logits) / slopes).nan_to_num(inf).amin(1)
    result = kind(norm=norm)(model, images, labels, targets=1 - labels if targeted else None)
    assert (result.distance / exact).min() >= 0.999
    assert (result.distance / exact).max() <= 1.05


def test_deepfool_overshoots_and_carlini_wagner_keeps_its_confidence():
    model, images, labels = linear(2)
    near, far = (tn.DeepFool(overshoot=overshoot)(model, images, labels).distance for overshoot in (0.02, 0.53))
    assert (far / near).tolist() == pytest.approx([1.5] * 8, rel=1e-2)
    logits = model(tn.CarliniWagner(confidence=0.2)(model, images, labels).images)
    assert (logits[range(8), 1 - labels] - logits[range(8), labels]).tolist() == pytest.approx([0.205] * 8, abs=0.005)


def test_deepfool_costs_no_more_with_a_thousand_classes():
    few, many = (tn.DeepFool()(*linear(classes)).passes.float().mean() for classes in (10, 1000))
    assert many <= 1.2 * few


@pytest.mark.parametrize("kind", [tn.DeepFool, tn.JSMA, lambda: tn.CarliniWagner(steps=5, search_steps=2)])
def test_a_failure_is_infinitely_far(kind):
    model, images, _ = linear(2, shape=(1, 3, 3))
    model[1].bias[0] = 100
    result = kind()(model, images, [0] * 8)
    assert not result.success.any()
    assert result.distance.isinf().all()
    assert torch.equal(result.images, images)


def brute_force_pair(gain, drop, free):
    scored = [
        (float((gain[p] + gain[q]).relu() * (drop[p] + drop[q]).relu()), (p, q))
        for p, q in combinations(free.nonzero()[:, 0].tolist(), 2)
    ]
    return max(scored, default=(0, ()))


@given(seed=st.integers(0, 999), size=st.integers(2, 30), slope=st.sampled_from([-1, 0, 1]), ties=st.booleans())
def test_the_pair_search_is_exact(seed, size, slope, ties):
    torch.manual_seed(seed)
    gain, noise, free = torch.randn(3, size).double(), torch.randn(3, size).double(), torch.rand(3, size) < 0.8
    gain, drop = (values.round() if ties else values for values in (gain, slope * gain + 0.5 * noise + 0.3))
    for row, (score, pair) in enumerate(zip(*best_pair(gain, drop, free), strict=True)):
        assert float(score) == pytest.approx(brute_force_pair(gain[row], drop[row], free[row])[0])
        if score > 0:
            assert pair[0] != pair[1]
            assert float(gain[row, pair].sum() * drop[row, pair].sum()) == pytest.approx(float(score))


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("variant", ["+Z", "-Z", "+F", "-F", "maximal", "maximalF"])
def test_jsma_moves_the_pairs_of_a_brute_force_search(variant, targeted):
    model, images, labels = linear(4, 4, (1, 4, 4), scale=8)
    model, images = model.double(), images.double()
    targets = (labels + 1) % 4
    result = tn.JSMA(variant=variant)(model, images, labels, targets=targets if targeted else None)
    assert result.success.any()
    outputs = (lambda x: model(x)[0].softmax(0)) if variant.endswith("F") else (lambda x: model(x)[0])
    for row in result.success.nonzero()[:, 0]:
        image, free = images[row].flatten()[None].clone(), torch.ones(16, dtype=torch.bool)
        classes = [targets[row]] if targeted else range(4) if "maximal" in variant else [labels[row]]
        for _ in range(int(result.first_success_step[row])):
            jacobian, options = torch.autograd.functional.jacobian(outputs, image)[:, 0], []
            for kind in classes:
                for sign in {"+": [1], "-": [-1]}.get(variant[0], [1, -1]):
                    side = sign * (-1 if kind == labels[row] else 1)
                    others = jacobian.sum(0) - jacobian[kind]
                    options.append((*brute_force_pair(side * jacobian[kind], -side * others, free), sign))
            _, pair, sign = max(options)
            image[0, list(pair)], free[list(pair)] = float(sign > 0), False
        assert torch.equal(image.flatten(), result.images[row].flatten())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tn.FGSM(0.05), foolbox.attacks.FGSM()),
        (tn.FGM(0.5), foolbox.attacks.FGM()),
        (tn.IFGSM(0.05, 5, 0.02), foolbox.attacks.LinfBasicIterativeAttack(abs_stepsize=0.02, steps=5)),
        (tn.MIFGSM(0.05, 5), None),  # Foolbox leaves out the division by mean|g|, so torchattacks is the peer
    ],
    ids=["fgsm", "fgm", "ifgsm", "mifgsm"],
)
def test_the_gradient_methods_agree_with_a_peer(ours, theirs):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 16), nn.Tanh(), nn.Linear(16, 5)).double().eval()
    images, labels = torch.rand(10, 3, 4, 4).double(), torch.arange(10) % 5
    if theirs is None:
        expected = torchattacks.MIFGSM(model, eps=0.05, alpha=0.01, steps=5, decay=1.0)(images, labels)
    else:
        expected = theirs(foolbox.PyTorchModel(model, (0, 1), "cpu"), images, labels, epsilons=ours.eps)[1]
    assert torch.allclose(replace(ours, early_stop=False)(model, images, labels).images, expected, atol=1e-9)


def test_apgd_checks_progress_at_the_published_steps():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize(("norm", "eps", "share"), [("linf", 0.1, 0.95), ("l2", 0.3, 0.7)])
def test_square_approaches_the_optimum_without_gradients(norm, eps, share):
    model, images, labels = linear(2, shape=(1, 6, 6))
    normals = (model[1].weight[1 - labels] - model[1].weight[labels]).view_as(images)
    result = tn.Square(eps, 800, norm=norm, p_init=0.1, early_stop=False)(model, images, labels)
    assert (((result.images - images) * normals).sum((1, 2, 3)) / (eps * dual_norm(normals, norm))).mean() >= share


@pytest.mark.parametrize("attack", [tn.PGD(0.004), tn.PGD(0.004, 40, 0.0005), tn.APGD(0.004), tn.FWNucl(0.05)])
def test_only_images_out_of_reach_are_given_up(attack):
    model, images, labels = linear(2, 100)
    normals = (model[1].weight[1 - labels] - model[1].weight[labels]).view_as(images)
    needed = model(images).diff().abs()[:, 0] / dual_norm(normals, attack.norm) / attack.eps
    result = attack(model, images, labels)
    assert torch.equal(result.success, needed < 1)
    assert (needed > 1.3).any()
    assert (result.passes[needed > 1.3] < 1.2 * attack.steps).all()
    assert (result.passes[(needed > 1) & (needed < 1.15)] > 2 * attack.steps).all()


def test_square_gives_up_only_images_out_of_reach_and_none_behind_a_flat_output():
    model, images, labels = linear(2, 60)
    normals = (model[1].weight[1 - labels] - model[1].weight[labels]).view_as(images)
    attack = tn.Square(0.002, 600, p_init=0.1)
    needed = model(images).diff().abs()[:, 0] / dual_norm(normals, "linf") / attack.eps
    result = attack(model, images, labels)
    assert torch.equal(result.success, replace(attack, early_stop=False)(model, images, labels).success)
    assert result.success.any() and result.passes[result.robust & (needed < 1.15)].min() > 450
    assert (needed > 4).any() and (result.passes[needed > 4] < 300).all()
    fell = result.first_success_step > 0
    assert (result.first_success_step > 200).any()
    assert (result.first_success_step[fell] > 0.8 * result.passes[fell] - 5).all()
    flat = attack(lambda x: 5 * model(x).diff().sign() * torch.tensor([-1, 1]), images, labels)
    assert (flat.passes[flat.robust] > 600).all()
