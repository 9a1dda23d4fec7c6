import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from second_device import apple_device, host_waits

from tracenorm.errors import InputError
from tracenorm.models.menet import MENet
from tracenorm.models.menet.estimators import ESTIMATORS, complete, nuclear, shrink, soft_impute, usvt


def masked(shape, keep, count=3):
    """Smooth matrices with some noise, as pictures are, under a random mask."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(count, *shape, generator=generator)
    matrices = (noise.cumsum(1).cumsum(2) / noise[0].numel() ** 0.5 + noise / 20).tanh()
    mask = (torch.rand(matrices.shape, generator=generator) < keep).float()
    return matrices * mask, mask


def shrunk(matrix, threshold):
    left, values, right = np.linalg.svd(np.asarray(matrix, float), full_matrices=False)
    return left * np.maximum(values - threshold, 0) @ right


def completed(observed, mask, penalty):
    """Shrink and refill in float64 until nothing moves."""
    estimate = np.zeros(observed.shape)
    while True:
        before, estimate = estimate, shrunk(np.where(mask > 0, observed, estimate), penalty)
        if np.abs(estimate - before).max() < 1e-6:
            return estimate


def objective(estimate, observed, mask, penalty):
    estimate, observed, mask = (np.asarray(each, float) for each in (estimate, observed, mask))
    return penalty * np.linalg.norm(estimate, "nuc") + np.square(mask * (estimate - observed)).sum() / 2


@pytest.mark.parametrize(("shape", "rank"), [((32, 96), 25), ((28, 28), 22), ((20, 6), 6), ((1, 9), 1)])
def test_usvt_matches_a_float64_svd(shape, rank):
    observed, mask = masked(shape, 0.6)
    for found, matrix, seen in zip(usvt(observed, mask), observed.double().numpy(), mask.numpy(), strict=True):
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        np.testing.assert_allclose(found, left[:, :rank] * values[:rank] @ right[:rank] / seen.mean(), atol=2e-3)


@pytest.mark.parametrize("keep", [0.3, 0.5, 0.9, 1.0])
@pytest.mark.parametrize("shape", [(32, 96), (28, 28), (20, 6)])
def test_iterative_estimators_reach_the_float64_optimum(shape, keep):
    observed, mask = masked(shape, keep, count=2)
    for matrix, seen, by_nuclear, by_soft in zip(
        observed.numpy(), mask.numpy(), nuclear(observed, mask), soft_impute(observed, mask).numpy(), strict=True
    ):
        best = completed(matrix, seen, 0.5)
        assert objective(by_nuclear, matrix, seen, 0.5) < 1.001 * objective(best, matrix, seen, 0.5)
        assert np.square(by_nuclear.numpy() - best).mean() ** 0.5 < 0.01
        penalty = np.linalg.norm(matrix, 2) / 50
        best = completed(matrix, seen, penalty)
        found = shrunk(by_soft, penalty)
        assert objective(found, matrix, seen, penalty) < 1.002 * objective(best, matrix, seen, penalty)
        np.testing.assert_array_equal(by_soft[seen > 0], matrix[seen > 0])


def test_nuclear_estimate_agrees_with_a_convex_solver():
    cvxpy = pytest.importorskip("cvxpy")
    observed, mask = masked((8, 12), 0.6, count=1)
    unknown = cvxpy.Variable((8, 12))
    misfit = cvxpy.sum_squares(cvxpy.multiply(mask[0].numpy(), unknown - observed[0].numpy()))
    least = cvxpy.Problem(cvxpy.Minimize(cvxpy.normNuc(unknown) + misfit)).solve()
    assert 2 * objective(nuclear(observed, mask)[0], observed[0], mask[0], 0.5) == pytest.approx(least, rel=1e-3)


def test_large_matrices_reach_the_optimum_too():
    observed, mask = masked((96, 288), 0.9, count=1)
    best = completed(observed[0].numpy(), mask[0].numpy(), 0.5)
    found = nuclear(observed, mask)[0]
    assert objective(found, observed[0], mask[0], 0.5) < 1.001 * objective(best, observed[0], mask[0], 0.5)


@given(st.integers(1, 12), st.integers(1, 12), st.floats(0.05, 2), st.sampled_from([1e-3, 1, 1e3]))
def test_shrink_matches_a_float64_svd(rows, columns, share, scale):
    matrix = masked((rows, columns), 1, count=1)[0] * scale
    threshold = share * matrix.norm()
    found = shrink(matrix, threshold.view(1, 1, 1))[0]
    np.testing.assert_allclose(found, shrunk(matrix[0], float(threshold)), atol=0.01 * float(threshold))


def test_an_estimate_does_not_depend_on_its_batch():
    observed, mask = masked((12, 12), torch.tensor([0.2, 0.9, 0.5]).view(3, 1, 1))
    penalty = torch.tensor([0.1, 0.5, 0.3]).view(3, 1, 1)
    alone = [complete(*each) for each in zip(observed.split(1), mask.split(1), penalty.split(1), strict=True)]
    torch.testing.assert_close(complete(observed, mask, penalty), torch.cat(alone), atol=1e-4, rtol=0)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("keep", [1e-9, 0.5, 1])
def test_degenerate_and_nan_images_leave_the_others_whole(estimator, keep):
    images = torch.tensor([0, 0.5, 1, torch.nan]).view(4, 1, 1, 1).expand(4, 3, 8, 8)
    assert MENet(estimator, keep)(images)[:3].isfinite().all()


@given(
    st.sampled_from(list(ESTIMATORS)),
    st.sampled_from(["joined", "each"]),
    st.tuples(st.integers(0, 3), st.integers(1, 4), st.integers(1, 9), st.integers(1, 9)),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
)
def test_output_is_an_image_and_the_backward_pass_is_the_identity(estimator, channels, shape, dtype):
    torch.manual_seed(0)
    images, upstream = torch.rand(shape, dtype=dtype, requires_grad=True), torch.randn(shape, dtype=dtype)
    output = MENet(estimator, 0.5, channels=channels)(images)
    assert output.shape == shape and output.dtype == dtype and ((output >= 0) & (output <= 1)).all()
    assert torch.equal(torch.autograd.grad(output, images, upstream)[0], upstream)


@pytest.mark.parametrize("channels", ["joined", "each"])
def test_channels_lie_side_by_side_or_alone(channels):
    torch.manual_seed(0)
    images, layer = torch.rand(2, 3, 10, 10), MENet(keep=0.7, channels=channels)
    mask = layer.draw_mask(images)
    assert torch.equal(mask[:, 0], mask[:, 1]) == (channels == "each")
    observed, seen = (2 * images - 1) * mask, mask.float()
    if channels == "joined":
        parts = usvt(torch.cat(observed.unbind(1), 2), torch.cat(seen.unbind(1), 2)).split(10, 2)
    else:
        parts = [usvt(observed[:, channel], seen[:, channel]) for channel in range(3)]
    torch.testing.assert_close(layer.estimate(images, mask), (torch.stack(parts, 1).clamp(-1, 1) + 1) / 2)


def test_training_spreads_over_the_mask_schedule_and_inference_takes_its_middle():
    torch.manual_seed(0)
    images, layer = torch.zeros(300, 1, 64, 64), MENet(keep=(0.2, 0.6), masks=4)
    tenths, counts = (10 * layer.draw_mask(images).float().mean((1, 2, 3))).round().unique(return_counts=True)
    assert tenths.tolist() == [3, 4, 5, 6] and counts.min() > 50
    assert (layer.eval().draw_mask(images).float().mean((1, 2, 3)) - 0.4).abs().max() < 0.04


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_masks_are_fresh_in_eval_mode_and_autocast_changes_nothing(estimator):
    images, layer = torch.rand(2, 3, 8, 8), MENet(estimator).eval()
    torch.manual_seed(0)
    first, second = layer(images), layer(images)
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(images), first) and not torch.equal(first, second)


@pytest.mark.parametrize(
    "bad", [{"keep": 0}, {"keep": (0.9, 0.1)}, {"keep": "most"}, {"masks": 0}, {"estimator": "svd"}, {"channels": "x"}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        MENet(**bad)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_cuda_agrees_with_the_cpu(estimator):
    images, layer = torch.rand(4, 3, 32, 32), MENet(estimator)
    mask = layer.draw_mask(images)
    assert (layer.estimate(images.cuda(), mask.cuda()).cpu() - layer.estimate(images, mask)).abs().mean() < 2e-3
    assert layer(images.cuda()).is_cuda


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_device_without_float64_gives_the_same_estimate_and_is_rarely_waited_for(estimator):
    images = (masked((12, 12), 1, count=12)[0].view(4, 3, 12, 12) + 1) / 2
    layer = MENet(estimator, keep=(0.5, 0.9))
    torch.manual_seed(0)
    expected = layer(images)
    with apple_device() as device:
        moved = images.to(device)
        torch.manual_seed(0)
        with host_waits() as waits:
            estimate = layer(moved)
        assert estimate.device == device
        torch.testing.assert_close(estimate.cpu(), expected)
    assert waits.total() <= 4
