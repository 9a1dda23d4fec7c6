"""Each race: our attack or training step, and the peer's on the same images."""

import time
from collections.abc import Callable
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

STEPS, TRAINING_STEPS = 20, 7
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


def seconds_per_pass(victim: Victim) -> float:
    images = victim.images[: victim.batch].clone().requires_grad_()
    return min(timed(lambda: torch.autograd.grad(victim.model(images).sum(), images))[0] for _ in range(3))


def races(victim: Victim) -> list[Race]:
    model, images, labels, batch = victim.model, victim.images, victim.labels, victim.batch
    count, few = len(images), len(images) // 4

    def race(attack: tn.Attack, count: int, package: str, peer: Callable[[], Tensor], passes: float) -> Race:
        work = f"{type(attack).__name__} at {attack.eps:.3g}"
        return Race(work, count, lambda: attack(model, images[:count], labels[:count]).robust, package, peer, passes)

    def theirs(peer: Peer, eps: float) -> Tensor:
        # With no weights' gradients to hold, a peer's batch can be larger than a training batch.
        parts = zip(images.split(2 * batch), labels.split(2 * batch), strict=True)
        return torch.cat([model(peer(model, *part, eps, STEPS).detach()).argmax(1) == part[1] for part in parts])

    pgd = partial(theirs, PEERS["PGD"]["torchattacks"], victim.linf)
    chop = partial(theirs, PEERS["FWnucl"]["chop"], victim.nuclear)
    autoattack = partial(survivors, model, images[:few], labels[:few], "linf", victim.linf)
    return [
        race(tn.PGD(victim.linf, STEPS), count, "torchattacks", pgd, STEPS * count / batch),
        race(tn.FWNucl(victim.nuclear, STEPS), count, "chop", chop, STEPS * count / batch),
        _madry_step(victim),
        race(tn.Auto(victim.linf), few, "pyautoattack", autoattack, AUTOATTACK_PASSES * max(1, few / batch)),
    ]


def _madry_step(victim: Victim) -> Race:
    images, labels = victim.images[: victim.batch], victim.labels[: victim.batch]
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
    return Race("Madry step", len(images), steps[0], "torchattacks", steps[1], TRAINING_STEPS + 2)


def _stepper(model: nn.Module, loss: Callable[[], Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step
