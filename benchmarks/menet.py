"""ME-Net's estimators beside per-image NumPy, as the defence was published, and an attack through the layer."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import torch
import torchattacks
from torch import Tensor, nn

import tracenorm as tn
from benchmarks.attacks import contenders, ours, scorer
from benchmarks.inputs import RESNET4B
from benchmarks.timing import OURS, Line, Row, race
from tracenorm.models.menet import MENet, estimators

BASELINE = "per-image NumPy"


def masked(count: int) -> tuple[Tensor, Tensor]:
    """CIFAR-10 images as 32 x 96 matrices in [-1, 1], half observed."""
    matrices = 2 * RESNET4B.images(count)[0].transpose(1, 2).flatten(2) - 1
    mask = (torch.rand(matrices.shape, generator=torch.Generator().manual_seed(0)) < 0.5).to(matrices)
    return matrices * mask, mask


def plain_usvt(observed: np.ndarray, mask: np.ndarray) -> np.ndarray:
    left, values, right = np.linalg.svd(observed, full_matrices=False)
    rank = int(0.8 * len(observed))
    return left[:, :rank] * values[:rank] @ right[:rank] / mask.mean()


def plain_rounds(observed: np.ndarray, mask: np.ndarray, penalty: float) -> Iterator[np.ndarray]:
    """Shrink the singular values and refill the gaps, without end."""
    estimate = np.zeros_like(observed)
    while True:
        left, values, right = np.linalg.svd(np.where(mask, observed, estimate), full_matrices=False)
        estimate = left * np.maximum(values - penalty, 0) @ right
        yield estimate


def objective(estimate: np.ndarray, observed: np.ndarray, mask: np.ndarray, penalty: float) -> float:
    return float(penalty * np.linalg.norm(estimate, "nuc") + np.square(mask * (estimate - observed)).sum() / 2)


def usvt_row(count: int) -> Row:
    def run() -> Line:
        observed, mask = masked(count)
        pairs = list(zip(observed.numpy(force=True), mask.numpy(force=True), strict=True))
        exact = torch.tensor(np.stack([plain_usvt(matrix.astype(float), seen) for matrix, seen in pairs]))
        sides = {
            OURS: partial(estimators.usvt, observed, mask),
            BASELINE: lambda: torch.from_numpy(np.stack([plain_usvt(*pair) for pair in pairs])),
        }
        runs = race(
            sides, lambda found: {"strength": round(100 * float((found.cpu() - exact).norm() / exact.norm()), 3)}
        )
        return Line("USVT", f"{count} x 32 x 96", runs, "% error")

    return "USVT", run


def completion_row(name: str, count: int) -> Row:
    def run() -> Line:
        observed, mask = masked(count)
        soft = name == "Soft-Impute"
        penalty = torch.linalg.matrix_norm(observed, 2, keepdim=True) / 50 if soft else 0.5 + 0 * mask[:, :1, :1]
        problems = list(
            zip(observed.numpy(force=True), mask.numpy(force=True), penalty.flatten().tolist(), strict=True)
        )
        minimisers = estimators.complete(observed, mask, penalty).numpy(force=True)

        def rounds_to_match(found: np.ndarray, problem: tuple) -> int:
            """Counted off the clock, so that the baseline pays for no stopping test."""
            goal = 1.0001 * objective(found, *problem)
            return next(i for i, estimate in enumerate(plain_rounds(*problem)) if objective(estimate, *problem) <= goal)

        rounds = list(map(rounds_to_match, minimisers, problems))

        def layer() -> np.ndarray:
            (estimators.soft_impute if soft else estimators.nuclear)(observed, mask)
            return minimisers

        def plain() -> list[np.ndarray]:
            return [next(islice(plain_rounds(*each), n, None)) for each, n in zip(problems, rounds, strict=True)]

        def score(found: list[np.ndarray]) -> dict[str, float]:
            return {"strength": float(np.mean([objective(x, *each) for x, each in zip(found, problems, strict=True)]))}

        return Line(name, f"{count} x 32 x 96", race({OURS: layer, BASELINE: plain}, score), "objective")

    return name, run


class PlainLayer(MENet):
    def estimate(self, images: Tensor, mask: Tensor) -> Tensor:
        observed, seen = (each.transpose(1, 2).flatten(2).numpy(force=True) for each in ((2 * images - 1) * mask, mask))
        matrices = torch.tensor(np.stack(list(map(plain_usvt, observed, seen)))).to(images)
        return (matrices.unflatten(2, (images.shape[1], -1)).transpose(1, 2).clamp(-1, 1) + 1) / 2


def eot_row(count: int) -> Row:
    def run() -> Line:
        (images, labels), network = RESNET4B.images(count), RESNET4B.model()
        attack = tn.PGD(RESNET4B.linf, 10, draws=8)

        def peer(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
            return torchattacks.EOTPGD(model, eps, eps / 4, steps, eot_iter=8)(images, labels)

        sides = ours(attack, nn.Sequential(MENet(keep=0.95), network).eval(), images, labels)
        plain = nn.Sequential(PlainLayer(keep=0.95), network).eval()
        sides |= contenders({"torchattacks, NumPy": peer}, plain, images, labels, attack.eps, 10, 128)
        runs = race(sides, scorer(attack, images, labels))
        return Line("PGD-10, 8 draws, through USVT", f"{RESNET4B.name}, {count}", runs, "accuracy")

    return "ME-Net EOT", run


def quick() -> Iterator[Row]:
    yield usvt_row(256)


def full() -> Iterator[Row]:
    yield from quick()
    yield completion_row("Soft-Impute", 64)
    yield completion_row("Nuclear-norm estimation", 64)
    yield eot_row(128)
