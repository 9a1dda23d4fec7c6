"""An accelerator gets full batches of few shapes, and its host seldom waits."""

from unittest.mock import patch

import pytest
import torch
from second_device import apple_device, host_waits
from toy_models import convolutional

import tracenorm as tn
from tracenorm.geometry import spectral
from tracenorm.runtime import devices

CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize(
    "build",
    [
        lambda steps: tn.PGD(0.008, steps),
        lambda steps: tn.PGD(0.08, steps, norm="l2"),
        lambda steps: tn.FWNucl(0.06, steps),
        lambda steps: tn.FWNucl(0.15, steps, norm=tn.GroupBall(4)),
        lambda steps: tn.PGDNucl(0.06, steps),
        lambda steps: tn.APGD(0.008, steps, loss="dlr"),
        lambda steps: tn.Square(0.012, steps),
    ],
    ids=["pgd", "pgd-l2", "fwnucl", "fwnucl-groups", "pgdnucl", "apgd", "square"],
)
def test_the_host_waits_at_most_once_in_two_steps(build):
    def waits(steps):
        with host_waits() as counts:
            result = build(steps)(model, images, labels)
        assert 0 < result.success.sum() < len(images)
        return counts.total()

    with apple_device() as there:
        network, images, labels = (part.to(there) for part in convolutional(16))
        model = tn.ReferenceModel(network)
        build(2)(model, images, labels)  # The model's own checks are made once.
        few, many = waits(10), waits(80)
    assert many <= 80 / 2 and many - few <= 70 / 5


def test_the_host_does_not_wait_in_the_steps_of_training():
    def waits(steps):
        with host_waits() as counts:
            tn.PGD(0.01, steps).perturb(model, images, labels)
        return counts.total()

    with apple_device() as there:
        network, images, labels = (part.to(there) for part in convolutional(16))
        model = tn.ReferenceModel(network)
        waits(1)
        assert waits(20) - waits(2) <= 2


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 20, 7)])
@pytest.mark.parametrize(
    "ball", [tn.NuclearBall(), tn.NuclearBall("summed"), tn.NuclearBall("stacked"), tn.GroupBall(8, weights="variance")]
)
def test_products_give_the_norm_and_projection_that_a_decomposition_gives(ball, shape):
    torch.manual_seed(0)
    noise, images = torch.randn(5, *shape), torch.rand(5, *shape)
    delta = torch.stack(
        [noise[0], noise[1].cumsum(1) / 9, noise[2, :, :1] * noise[2, ..., :1], noise[3] / 1e4, 0 * noise[4]]
    )
    exact = ball.around(images, torch.arange(5))
    for eps in (2, 20):
        with apple_device() as there:
            placed, moved = ball.around(images.to(there), torch.arange(5).to(there)), delta.to(there)
            with host_waits() as waits:
                sizes, projected = placed.norm(moved).cpu(), placed.project(moved, eps).cpu()
        truth = exact.project(delta.double(), eps)
        assert not waits
        assert sizes.tolist() == pytest.approx(exact.norm(delta.double()).tolist(), rel=1e-3)
        assert ((projected - truth).flatten(1).norm(dim=1) <= 0.02 * truth.flatten(1).norm(dim=1)).all()


def test_the_eigensolver_never_gets_more_matrices_than_cusolver_takes():
    matrices = torch.randn(40_000, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    with patch("torch.linalg.eigh", wraps=torch.linalg.eigh) as solver:
        torch.testing.assert_close(spectral.filter_singular_values(matrices, torch.ones_like), matrices)
    assert max(len(call.args[0]) for call in solver.call_args_list) <= 16_384


def test_sizes_follow_the_free_memory_and_ignore_small_changes():
    def block(free, taken=0):
        memory = {"mem_get_info": lambda _: (int(free * 2**30), 0), "memory_reserved": lambda _: int(taken * 2**30)}
        with patch.multiple(torch.cuda, **memory):
            return devices.images_per_block((3, 224, 224), CUDA)

    assert block(7.5) < block(23) < block(79)
    assert block(23) == block(22.1) == block(3, taken=20) >= 128


def test_a_search_shows_the_model_few_batch_sizes():
    with apple_device() as there:
        network, images, labels = (part.to(there) for part in convolutional(100))
        sizes = set()
        network.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
        tn.PGD(0.01, 10, restarts=3)(network, images, labels)
    assert all(size & (size - 1) == 0 for size in sizes)


def test_the_last_survivors_fill_the_batch_with_their_restarts():
    with apple_device() as there:
        network, images, labels = (part.to(there) for part in convolutional(16))
        model, calls = tn.ReferenceModel(network), []
        tn.PGD(0.008, 1)(model, images, labels)
        network.register_forward_pre_hook(lambda *_: calls.append(1))
        tn.PGD(0.008, 5, restarts=20)(model, images, labels)
    assert len(calls) < 4 * 5
