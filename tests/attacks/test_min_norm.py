"""MinNorm and the L0 sets, against the closed forms of linear models."""

from math import inf

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tracenorm as tn
from tracenorm.geometry import as_ball

SHAPE = (3, 8, 8)


def linear(classes, count=16):
    """The images lie so near a boundary that the pixel box is no limit."""
    torch.manual_seed(1)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, classes)).requires_grad_(False)
    model[1].bias.copy_(-model[1].weight.sum(1) / 2)
    images = 0.5 + 0.02 * torch.randn(count, *SHAPE)
    return model, images, model(images).argmax(1)


def boundaries(model, images, labels):
    logits, weight = model(images).double(), model[1].weight.double()
    normals = (weight[None] - weight[labels, None]).unflatten(2, SHAPE)
    return logits.amax(1, keepdim=True) - logits, normals


def top_values(matrices):
    return torch.linalg.svdvals(matrices)[..., 0]


DUAL_NORMS = {
    "linf": ("linf", lambda w: w.abs().sum((2, 3, 4))),
    "l2": ("l2", lambda w: w.flatten(2).norm(dim=2)),
    "l1": ("l1", lambda w: w.abs().amax((2, 3, 4))),
    "l3": (tn.LpBall(3), lambda w: w.flatten(2).norm(1.5, dim=2)),
    "nuclear": ("nuclear", lambda w: top_values(w).sum(2)),
    "summed": (tn.NuclearBall("summed"), lambda w: top_values(w).amax(2)),
    "stacked": (tn.NuclearBall("stacked"), lambda w: top_values(w.flatten(2, 3))),
    "spectral": (tn.SchattenBall(inf), lambda w: torch.linalg.svdvals(w).sum((2, 3))),
}


@pytest.mark.parametrize("name", DUAL_NORMS)
def test_distances_are_within_one_percent_of_the_optimum(name):
    (norm, dual), (model, images, labels) = DUAL_NORMS[name], linear(10)
    gaps, normals = boundaries(model, images, labels)
    exact = (gaps / dual(normals)).nan_to_num(inf).amin(1)
    found = tn.MinNorm(norm=norm)(model, images, labels).distance / exact
    assert 0.999 <= found.min() <= found.max() <= 1.01


@pytest.mark.parametrize("norm", ["linf", "l2", "nuclear"])
def test_a_target_and_a_mask(norm):
    (model, images, labels), mask = linear(2), torch.arange(8).expand(8, 8) < 5
    gaps, normals = boundaries(model, images, labels)
    exact = (gaps / DUAL_NORMS[norm][1](normals * mask)).nan_to_num(inf).amin(1)
    result = tn.MinNorm(norm=norm, mask=mask)(model, images, labels, targets=1 - labels)
    assert torch.equal(result.images[..., 5:], images[..., 5:])
    assert (result.distance / exact).tolist() == pytest.approx([1.005] * 16, abs=0.006)


def fewest_changes(model, images, labels, norm):
    """Each value gains most at the edge of the box, and the largest gains go first."""
    gaps, normals = boundaries(model, images, labels)
    gains = torch.maximum(normals * (1 - images[:, None]), -normals * images[:, None])
    gains = (gains.sum(2) if norm == "pixels" else gains).flatten(2).sort(descending=True).values
    counts = 1 + (gains.cumsum(2) <= gaps[..., None]).sum(2)
    return counts.scatter(1, labels[:, None], 10**6).amin(1)


@pytest.mark.parametrize("norm", ["l0", "pixels"])
def test_counts_are_the_fewest_possible(norm):
    model, images, _ = linear(3)
    model[1].bias[0] += 0.4
    images = (0.5 + 12 * (images - 0.5)).clamp(0, 1)
    labels = model(images).argmax(1)
    fewest = fewest_changes(model, images, labels, norm)
    assert fewest.max() > 3
    assert tn.MinNorm(norm=norm)(model, images, labels).distance.tolist() == fewest.tolist()
    result = tn.Auto(2, norm=norm)(model, images, labels)
    assert result.success.tolist() == (fewest <= 2).tolist()
    changed = result.images != images
    assert (changed.any(1) if norm == "pixels" else changed).flatten(1).sum(1).max() == 2


def test_an_image_that_cannot_be_fooled_has_no_distance():
    model, images, labels = linear(2)
    model[1].bias[0] += 100
    result = tn.MinNorm(norm="l2")(model, images, torch.zeros_like(labels))
    assert result.distance.isinf().all()
    assert torch.equal(result.images, images)


def test_other_attacks_refuse_a_count():
    with pytest.raises(tn.InputError, match="use Auto or MinNorm"):
        tn.PGD(3, norm="l0")


@given(st.integers(0, 10**6), st.sampled_from(["linf", "l2", "l1", "nuclear", "l0", "pixels"]))
def test_the_nearest_point_is_in_the_box_and_within_its_own_radius(seed, name):
    generator, ball = torch.Generator().manual_seed(seed), as_ball(name)
    clean = (2 * torch.rand(4, *SHAPE, generator=generator) - 0.5).clamp(0, 1)
    delta, radii = torch.randn(4, *SHAPE, generator=generator), torch.tensor([0.05, 1, 3, 7.5])
    nearest = ball.nearest(delta.clone(), radii, clean)
    assert (ball.norm(nearest) <= radii * 1.0001).all()
    assert -1e-6 <= (clean + nearest).min() <= (clean + nearest).max() <= 1 + 1e-6
    assert (nearest * delta).sum((1, 2, 3))[1:].min() > 0


def test_the_nearest_point_in_l1_matches_a_solver():
    import cvxpy

    torch.manual_seed(0)
    clean, delta = torch.rand(1, 1, 6, 6), torch.randn(1, 1, 6, 6)
    point, start = cvxpy.Variable(36), clean.flatten().numpy()
    limits = [cvxpy.norm1(point) <= 4, point >= -start, point <= 1 - start]
    cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(point - delta.flatten().numpy())), limits).solve()
    found = as_ball("l1").nearest(delta, torch.tensor([4.0]), clean)
    assert found.flatten().tolist() == pytest.approx(point.value.tolist(), abs=5e-3)
