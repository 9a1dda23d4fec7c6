"""The nuclear oracle alone, and Frank-Wolfe on every set."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

import tracenorm as tn
from benchmarks.attacks import contenders, ours, scorer
from benchmarks.inputs import DEVICE, RESNET18, Victim
from benchmarks.peers import frank_wolfe
from benchmarks.timing import OURS, Line, Row, race
from tracenorm.geometry.lp import dual, lp_norm, lp_vertex
from tracenorm.geometry.schatten import BlockBall


def brightness_bands(images: Tensor) -> Tensor:
    return (images.mean(1) * 3).long()


SETS = {
    "each channel": (tn.NuclearBall(), 1),
    "channels summed": (tn.NuclearBall("summed"), 1),
    "channels stacked": (tn.NuclearBall("stacked"), 1),
    "Schatten-3": (tn.SchattenBall(3), 0.2),
    "8 x 8 groups": (tn.GroupBall(8), 1),
    "weighted groups": (tn.GroupBall(8, weights="variance"), 0.4),
    "(2, S(1)) groups": (tn.GroupBall(8, r=2), 0.5),
    "overlapping groups": (tn.GroupBall(8, stride=4), 1),
    "segments": (tn.GroupBall(brightness_bands), 1),
    "L1": (tn.LpBall(1), 3),
}


def svd_oracle(ball: tn.Ball, direction: Tensor) -> Tensor:
    """The published vertex, from a batched SVD."""
    if not isinstance(ball, BlockBall):
        return ball.oracle(direction)
    left, values, right = torch.linalg.svd(ball.split(direction), full_matrices=False)
    weights = ball.weights_like(values)
    shares = lp_vertex(lp_norm(values, dual(ball.p)) / weights, ball.r) / weights
    return ball.merge(left * (lp_vertex(values, ball.p) * shares[..., None])[..., None, :] @ right, direction)


def oracle_row(count: int, side: int) -> Row:
    def run() -> Line:
        directions = torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(0)).to(DEVICE)
        best = torch.linalg.matrix_norm(directions.double(), 2).sum()

        def plain() -> Tensor:
            left, _, right = torch.linalg.svd(directions, full_matrices=False)
            return left[..., :1] * right[..., :1, :]

        runs = race(
            {OURS: partial(tn.NuclearBall().oracle, directions), "torch.linalg.svd": plain},
            lambda vertex: {"strength": round(100 * abs(float(1 - (vertex * directions).double().sum() / best)), 3)},
        )
        return Line("Nuclear oracle", f"{count} x 3 x {side} x {side}", runs, "% short")

    return f"Oracle {side}", run


def set_row(name: str, victim: Victim, count: int) -> Row:
    def run() -> Line:
        (ball, eps), model, (images, labels) = SETS[name], victim.model(), victim.images(count)

        def plain(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
            placed = ball.around(images, torch.arange(len(images)))
            delta = frank_wolfe(model, images, labels, lambda direction: eps * svd_oracle(placed, direction), steps)
            return images + placed.shrink((images + delta).clamp(0, 1) - images, eps)

        attack = tn.FWNucl(eps, 20, norm=ball)
        sides = ours(attack, model, images, labels)
        sides |= contenders({"plain, on SVD": plain}, model, images, labels, eps, 20, 32)
        runs = race(sides, scorer(attack, images, labels))
        return Line(f"FWnucl-20, {name}", f"{victim.name}, {count}", runs, "accuracy")

    return f"Set {name}", run


def quick() -> Iterator[Row]:
    yield oracle_row(256, 32)


def full() -> Iterator[Row]:
    yield from quick()
    yield oracle_row(16, 224)
    for name in SETS:
        # chop's own oracle fails on one image, so the plain one is its peer too.
        yield set_row(name, RESNET18, 1 if name == "each channel" else 32)
