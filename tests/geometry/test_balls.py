"""Every set against float64 references, its defining properties, and a convex solver."""

from math import inf

import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tracenorm import PGD, FWNucl, InputError
from tracenorm.geometry import Ball, GroupBall, LpBall, Noise, NuclearBall, SchattenBall, measure
from tracenorm.geometry.spectral import filter_singular_values, top_singular_pair


def patches(image, side):
    return [
        image[:, top : top + side, left : left + side]
        for top in range(0, image.shape[1], side)
        for left in range(0, image.shape[2], side)
    ]


def stacked(patch):
    return patch.reshape(-1, patch.shape[2])


def channels(image):
    return list(image)


def column(image):
    return [np.diag(image.ravel())]


def grid(side):
    return lambda image: [stacked(patch) for patch in patches(image, side)]


def boxes(image):
    return [stacked(image[:, :2, :3]), stacked(image[:, 2:4, 1:4])]


BOXES = [(0, 0, 2, 3), (2, 1, 2, 3)]
# Each set, with how the reference cuts an image into matrices, and its p, r and weights.
SETS = [
    *[(LpBall(p), column, p, 1, None) for p in (1, 1.5, 2, inf)],
    *[(SchattenBall(p), channels, p, inf, None) for p in (1, 1.5, 2, 4, inf)],
    (NuclearBall("summed"), channels, 1, 1, None),
    (NuclearBall("stacked"), lambda image: [stacked(image)], 1, 1, None),
    (GroupBall(3), grid(3), 1, 1, None),
    (GroupBall(3, p=3, r=2), grid(3), 3, 2, None),
    (GroupBall(2, p=inf, r=inf), grid(2), inf, inf, None),
    (GroupBall(BOXES, weights=[0.5, 3]), boxes, 1, 1, [0.5, 3]),
    (GroupBall(BOXES, r=inf, weights=[0.5, 3]), boxes, 1, inf, [0.5, 3]),
]
every_set = pytest.mark.parametrize(("ball", "cut", "p", "r", "weights"), SETS, ids=[entry[0].name for entry in SETS])


def conjugate(p):
    return inf if p == 1 else 1 if p == inf else p / (p - 1)


def reference_norm(image, cut, p, r, weights):
    sizes = np.array([np.linalg.norm(np.linalg.svd(m, compute_uv=False), p) for m in cut(image.double().numpy())])
    return np.linalg.norm(sizes * (1 if weights is None else np.array(weights)), r)


@st.composite
def batches(draw):
    """A dense, a zero, a rank-one and a tied image, of any shape and scale."""
    shape = draw(st.integers(1, 3)), draw(st.integers(4, 9)), draw(st.integers(4, 9))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    dense = torch.randn(shape, generator=generator)
    images = [dense, 0 * dense, dense[:, :, :1] * dense[:, :1], torch.eye(*shape[1:]).expand(shape)]
    return torch.stack(images) * 10 ** draw(st.integers(-12, 3))


@every_set
@settings(max_examples=8)
@given(batch=batches())
def test_the_oracle_attains_the_dual_norm(ball, cut, p, r, weights, batch):
    vertices = ball.oracle(batch)
    inverse = None if weights is None else [1 / weight for weight in weights]
    for direction, vertex, size in zip(batch, vertices, ball.norm(vertices), strict=True):
        dual = reference_norm(direction, cut, conjugate(p), conjugate(r), inverse)
        assert float((direction.double() * vertex).sum()) == pytest.approx(dual, rel=1e-3, abs=0)
        assert float(size) == pytest.approx(reference_norm(vertex, cut, p, r, weights), abs=1e-5)
        assert size <= 1 + 1e-5


@every_set
@settings(max_examples=8)
@given(batch=batches())
def test_the_projection_is_feasible_idempotent_and_nearest(ball, cut, p, r, weights, batch):
    if not ball.has_projection:
        with pytest.raises(InputError, match="PGD needs an exact projection"):
            PGD(1, norm=ball)
        return
    batch = batch.double() / batch.abs().max()
    nearest = ball.project(batch, 0.7)
    assert (ball.norm(nearest) <= 0.7 + 1e-6).all()
    assert torch.allclose(ball.project(nearest, 0.7), nearest, atol=1e-6)
    # A point is nearest exactly when no point of the ball lies further along the residual.
    inverse = None if weights is None else [1 / weight for weight in weights]
    for residual, point in zip(batch - nearest, nearest, strict=True):
        furthest = 0.7 * reference_norm(residual, cut, conjugate(p), conjugate(r), inverse)
        assert float((residual * point).sum()) == pytest.approx(furthest, abs=1e-5)


@every_set
def test_samples_lie_in_the_ball_and_differ(ball, cut, p, r, weights):
    samples = ball.sample(torch.zeros(20, 2, 5, 7), Noise(torch.arange(20)))
    assert max(reference_norm(sample, cut, p, r, weights) for sample in samples) <= 1 + 1e-5
    assert len(samples.flatten(1).unique(dim=0)) == 20


@pytest.mark.parametrize("p", [1, 2, inf])
def test_lp_samples_are_uniform(p):
    samples = LpBall(p).sample(torch.zeros(20_000, 1, 1, 3), Noise(torch.arange(20_000))).flatten(1)
    assert float((samples.norm(p, dim=1) < 0.5).float().mean()) == pytest.approx(0.5**3, abs=0.01)
    assert samples.square().mean(0).tolist() == pytest.approx([{1: 0.1, 2: 0.2, inf: 1 / 3}[p]] * 3, abs=0.01)
    assert samples.T.corrcoef().triu(1).abs().max() < 0.03


def test_draws_follow_the_index_and_not_the_batch():
    whole, part = Noise(torch.arange(9)).fork(3), Noise(torch.tensor([7])).fork(3)
    assert torch.equal(whole.normal(5)[7:8], part.normal(5))
    assert not torch.equal(part.fork("a").uniform(5), part.fork("b").uniform(5))


def test_a_weighted_group_projection_agrees_with_a_convex_solver():
    point = torch.randn(1, 1, 4, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    found = cp.Variable((4, 5))
    cost = 0.5 * cp.normNuc(found[:, :2]) + 2 * cp.normNuc(found[:, 2:])
    cp.Problem(cp.Minimize(cp.sum_squares(found - point[0, 0].numpy())), [cost <= 3]).solve(cp.CLARABEL)
    ball = GroupBall([(0, 0, 4, 2), (0, 2, 4, 3)], weights=[0.5, 2])
    assert np.allclose(ball.project(point, 3)[0, 0], found.value, atol=1e-3)


def test_latent_norms_agree_with_a_convex_solver():
    point = torch.randn(1, 1, 4, 6, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    left, right, image = cp.Variable((4, 4)), cp.Variable((4, 4)), point[0, 0].numpy()
    cheapest = cp.Minimize(cp.normNuc(left) + cp.normNuc(right))
    split = [left[:, :2] == image[:, :2], right[:, 2:] == image[:, 4:], left[:, 2:] + right[:, :2] == image[:, 2:4]]
    overlapping = cp.Problem(cheapest, split).solve(cp.CLARABEL)
    assert overlapping - 1e-6 <= GroupBall(4, stride=2).norm(point) <= overlapping * 1.005

    labels = torch.tensor([[0, 0, 0, 0, 1, 1]] * 2 + [[0, 0, 1, 1, 1, 1]] * 2)
    own = (labels == 0).double().numpy()
    split = [cp.multiply(own[:, :4], left - image[:, :4]) == 0, cp.multiply(1 - own[:, 2:], right - image[:, 2:]) == 0]
    segmented = cp.Problem(cheapest, split).solve(cp.CLARABEL)
    assert segmented - 1e-6 <= GroupBall(labels).norm(point) <= segmented * 1.005


@pytest.mark.parametrize("ball", [GroupBall(4, stride=2), GroupBall(lambda images: (images[:, 0] > 0.5).long())])
def test_latent_oracles_attain_the_best_groups_spectral_norm(ball):
    torch.manual_seed(0)
    images, direction = torch.rand(3, 2, 6, 8), torch.randn(3, 2, 6, 8)
    placed = ball.around(images, torch.arange(3))
    vertex = placed.oracle(direction)
    for image, gradient, gain in zip(images, direction, (vertex * direction).sum((1, 2, 3)), strict=True):
        if "stride" in ball.name:
            parts = [gradient[:, top : top + 4, left : left + 4] for top in (0, 2) for left in (0, 2, 4)]
        else:
            parts = [gradient * (image[0] > 0.5), gradient * (image[0] <= 0.5)]
        assert gain == pytest.approx(max(np.linalg.norm(stacked(part), 2) for part in parts), rel=1e-3)
    assert placed.norm(vertex).tolist() == pytest.approx([1] * 3, abs=0.01)


def test_variance_weights_give_busy_patches_the_larger_radius():
    image = torch.cat([0.5 + 0.01 * torch.eye(4), torch.eye(4)], 1)[None, None]
    ball = GroupBall(4, weights="variance").around(image, torch.arange(1))
    calm, busy = torch.zeros(2, 1, 1, 4, 8)
    calm[..., 0, 0] = busy[..., 0, 7] = 1
    assert [float(ball.norm(calm)), float(ball.norm(busy))] == pytest.approx([20, 0.2], rel=1e-3)


@pytest.mark.parametrize("ball", [NuclearBall("random"), GroupBall(2, fraction=0.25)])
def test_random_subsets_move_the_vertex_between_blocks(ball):
    direction = torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(0)).expand(60, -1, -1, -1)
    vertices = ball.around(direction, torch.arange(60)).subset(Noise(torch.arange(60))).oracle(direction)
    assert len(vertices.ne(0).flatten(1).unique(dim=0)) == (3 if ball.name == "nuclear-summed" else 4)
    assert ball.norm(vertices).tolist() == pytest.approx([1] * 60, abs=1e-4)


@pytest.mark.parametrize("ball", [NuclearBall(), NuclearBall("summed"), GroupBall(8)], ids=lambda ball: ball.name)
@pytest.mark.parametrize("steps", [1, 3])
def test_k_frank_wolfe_steps_give_rank_at_most_k(ball, steps):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))
    images = torch.full((4, 3, 16, 16), 0.5, dtype=torch.float64)
    delta = (
        FWNucl(0.4, steps, "paper", norm=ball, early_stop=False)(model.double(), images, torch.arange(4)).images - 0.5
    )
    assert 1 <= torch.linalg.matrix_rank(ball.split(delta), atol=1e-9).max() <= steps


def test_a_user_adds_a_set_with_two_methods():
    class Brightness(Ball):
        def norm(self, delta):
            return delta.abs().amax((1, 2, 3))

        def oracle(self, direction):
            return direction.sum((1, 2, 3), keepdim=True).sign().expand_as(direction)

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2))
    model[1].weight.data, model[1].bias.data = torch.tensor([[0.0] * 4, [1.0] * 4]), torch.tensor([2.2, 0])
    result = FWNucl(0.1, norm=Brightness())(model, torch.full((1, 1, 2, 2), 0.5), [0])
    assert result.success.all()
    assert torch.allclose(result.images, torch.tensor(0.6))


@pytest.mark.parametrize("shape", [(32, 32), (20, 90), (90, 70)])
def test_the_top_pair_agrees_with_a_float64_svd(shape):
    matrices = torch.randn(100, *shape, generator=torch.Generator().manual_seed(0))
    values, outer = top_singular_pair(matrices)
    truth = torch.linalg.svdvals(matrices.double())[:, 0].float()
    assert torch.allclose(values, truth, rtol=2e-3)
    assert torch.allclose((outer * matrices).sum((1, 2)), truth, rtol=2e-3)


def test_a_nan_matrix_does_not_stop_the_decomposition():
    matrices = torch.ones(2, 5, 5)
    matrices[0, 0, 0] = torch.nan
    assert filter_singular_values(matrices, torch.ones_like).isfinite().all()


def test_measures():
    delta = torch.zeros(1, 2, 4, 4)
    delta[0, 0, 0, 0], delta[0, 0, 1, 1], delta[0, 1, 3, 3] = 0.3, -0.4, 0.001
    found = {name: float(value) for name, value in measure(delta).items()}
    assert found == pytest.approx({"l2": 0.5, "linf": 0.4, "nuclear": 0.3505, "rank": 2, "pixels": 2}, rel=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SchattenBall(0.5),
        lambda: NuclearBall("both"),
        lambda: GroupBall(0),
        lambda: GroupBall(4, weights=[1, -1]),
        lambda: GroupBall([(0, 0, 9, 9)]).norm(torch.zeros(1, 1, 8, 8)),
        lambda: GroupBall(4, weights=[1]).norm(torch.zeros(1, 1, 8, 8)),
        lambda: GroupBall("missing.npy"),
    ],
)
def test_bad_sets_are_refused(make):
    with pytest.raises(InputError):
        make()
