"""Each race: our attack or training step, and the peer's on the same images."""

import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import tracenorm as tn
from benchmarks.autoattack_cache import survivors
from benchmarks.gpu_check.victims import Victim
from benchmarks.peers import PEERS, Peer
from tracenorm.training import Adversarial, speed_up

STEPS, TRAINING_STEPS, BATCHES = 20, 7, 5
AUTOATTACK_PASSES = 5000
"""About as long as AutoAttack takes on a batch that stands, in forward and backward passes."""


@dataclass(frozen=True)
class Race:
    """Each side returns which images stand, if it is an attack. `passes` is about what the peer takes."""

    work: str
    images: int
    ours: Callable[[], Tensor | None]
    package: str
    peer: Callable[[], Tensor | None]
    passes: float


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    def clock() -> float:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return time.perf_counter()

    began, outcome = clock(), work()
    return clock() - began, outcome


def quickest_batch(victim: Victim) -> tuple[int, float]:
    """The batch size at which a peer's passes are quickest for each image, and the seconds of one such pass."""

    def seconds(count: int) -> float:
        images = victim.images[:count].clone().requires_grad_()
        return min(timed(lambda: torch.autograd.grad(victim.model(images).sum(), images))[0] for _ in range(2))

    paces = {}
    with suppress(torch.OutOfMemoryError):
        for count in sorted({min(len(victim.images), victim.size.batch * factor) for factor in (1, 4, 16)}):
            paces[count] = seconds(count)
    return min(paces.items(), key=lambda pace: pace[1] / pace[0])


def races(victim: Victim, batch: int) -> list[Race]:
    """`batch` is the peers' batch size."""
    model, images, labels = victim.model, victim.images, victim.labels
    count, few = len(images), victim.size.auto_images

    def race(attack: tn.Attack, count: int, package: str, peer: Callable[[], Tensor], passes: float) -> Race:
        work = f"{type(attack).__name__} at {attack.eps:.3g}"
        return Race(work, count, lambda: attack(model, images[:count], labels[:count]).robust, package, peer, passes)

    def theirs(peer: Peer, eps: float) -> Tensor:
        parts = zip(images.split(batch), labels.split(batch), strict=True)
        return torch.cat([model(peer(model, *part, eps, STEPS).detach()).argmax(1) == part[1] for part in parts])

    pgd = partial(theirs, PEERS["PGD"]["torchattacks"], victim.linf)
    chop = partial(theirs, PEERS["FWnucl"]["chop"], victim.nuclear)
    autoattack = partial(survivors, model, images[:few], labels[:few], "linf", victim.linf, batch)
    return [
        race(tn.PGD(victim.linf, STEPS), count, "torchattacks", pgd, STEPS * count / batch),
        race(tn.FWNucl(victim.nuclear, STEPS), count, "chop", chop, STEPS * count / batch),
        _madry_step(victim),
        race(tn.Auto(victim.linf), few, "pyautoattack", autoattack, AUTOATTACK_PASSES * max(0.25, few / batch)),
    ]


def _madry_step(victim: Victim) -> Race:
    images, labels = victim.images[: victim.size.batch], victim.labels[: victim.size.batch]
    mine, plain = (deepcopy(victim.model).train().requires_grad_() for _ in range(2))
    halves = speed_up(mine, images.shape[1:], images.device) == "bf16-mixed"
    defence = Adversarial(mine, [tn.PGD(victim.linf, TRAINING_STEPS)], warmup=0)

    def our_loss() -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, halves):
            return defence.loss(images, labels)

    def plain_loss() -> Tensor:
        examples = PEERS["PGD"]["torchattacks"](plain.eval(), images, labels, victim.linf, TRAINING_STEPS)
        return cross_entropy(plain.train()(examples), labels)

    steps = _stepper(mine, our_loss), _stepper(plain, plain_loss)
    return Race(
        f"{BATCHES} Madry steps", len(images), steps[0], "torchattacks", steps[1], BATCHES * (TRAINING_STEPS + 2)
    )


def _stepper(model: nn.Module, loss: Callable[[], Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step() -> None:
        for _ in range(BATCHES):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    return step
