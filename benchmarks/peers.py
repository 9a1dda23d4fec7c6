"""Other libraries' attacks behind one signature: (model, images, labels, eps, steps) to adversarial images."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any
from unittest.mock import MagicMock

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from tracenorm.geometry.lp import lp_project

sys.modules.setdefault("visdom", MagicMock())  # adversarial-library imports it only to plot


class _Library:
    """Imported on first use, so that one that is missing stops only its own rows."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._name), name)


adv_lib, foolbox, torchattacks = map(_Library, ("adv_lib.attacks", "foolbox", "torchattacks"))

Peer = Callable[[nn.Module, Tensor, Tensor, float, int], Tensor]


def _foolbox(build: Callable[[int], Any]) -> Peer:
    def attack(model: nn.Module, images: Tensor, labels: Tensor, eps: float | None, steps: int) -> Tensor:
        # `run` leaves out Foolbox's own verdict, since every peer gets the same one afterwards.
        radius = {} if eps is None else {"epsilon": eps}
        return build(steps).run(foolbox.PyTorchModel(model, (0, 1), images.device), images, labels, **radius)

    return attack


def _torchattacks(build: Callable[[nn.Module, float, int], Any]) -> Peer:
    return lambda model, images, labels, eps, steps: build(model, eps, steps)(images, labels)


def _art_pgd(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    classifier = PyTorchClassifier(model, nn.CrossEntropyLoss(), images.shape[1:], 10, clip_values=(0, 1))
    attack = ProjectedGradientDescent(
        classifier, eps=eps, eps_step=eps / 4, max_iter=steps, num_random_init=1, batch_size=len(images), verbose=False
    )
    return torch.from_numpy(attack.generate(images.numpy(force=True), labels.numpy(force=True))).to(images)


def _autoattack_apgd(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    from pyautoattack.autopgd_base import APGDAttack

    return APGDAttack(model, n_iter=steps, eps=eps, device=images.device).perturb(images, labels)


def _autoattack_square(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    from pyautoattack.square import SquareAttack

    attack = SquareAttack(model, n_queries=steps, eps=eps, resc_schedule=False, device=images.device)
    return attack.perturb(images, labels)


def _into_nuclear_ball(images: Tensor, delta: Tensor, eps: float) -> Tensor:
    delta = (images + delta).clamp(0, 1) - images
    return images + delta * (eps / torch.linalg.matrix_norm(delta, "nuc", keepdim=True)).clamp(max=1)


def frank_wolfe(model: nn.Module, images: Tensor, labels: Tensor, vertex: Callable, steps: int) -> Tensor:
    """The perturbation that chop's solver finds with the oracle `vertex`."""
    import chop

    @chop.utils.closure
    def loss(delta: Tensor) -> Tensor:
        return -cross_entropy(model((images + delta).clamp(0, 1)), labels, reduction="none")

    @torch.no_grad()
    def oracle(direction: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
        return vertex(direction) - delta, delta.new_ones(len(delta))

    return chop.optim.minimize_frank_wolfe(loss, torch.zeros_like(images), oracle, max_iter=steps).x.detach()


def _chop_frank_wolfe(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    from chop.utils import power_iteration

    def vertex(direction: Tensor) -> Tensor:
        # chop's own oracle scales the vertex by the top singular value, which changes the radius.
        left, _, right = power_iteration(direction)
        return (eps * left[..., None] * right[..., None, :]).nan_to_num()

    return _into_nuclear_ball(images, frank_wolfe(model, images, labels, vertex, steps), eps)


def _plain_nuclear_pgd(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    """Normalised steps of half the radius, each projected through a batched SVD."""
    delta = torch.zeros_like(images)
    for _ in range(steps):
        loss = cross_entropy(model((images + delta.requires_grad_()).clamp(0, 1)), labels, reduction="sum")
        gradient = torch.autograd.grad(loss, delta)[0]
        direction = gradient / torch.linalg.matrix_norm(gradient, keepdim=True).clamp(min=1e-20)
        left, values, right = torch.linalg.svd(delta.detach() + eps / 2 * direction, full_matrices=False)
        delta = left * lp_project(values, 1, eps)[..., None, :] @ right
    return _into_nuclear_ball(images, delta, eps)


def _torchattacks_jsma(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    """It aims at the class after the label, and takes its number of steps from gamma."""
    return torchattacks.JSMA(model, theta=1.0, gamma=2 * steps / images[0].numel())(images, labels)


# A step of a quarter of the radius is the usual one for PGD-20.
PEERS: dict[str, dict[str, Peer]] = {
    "PGD": {
        "torchattacks": _torchattacks(lambda model, eps, steps: torchattacks.PGD(model, eps, eps / 4, steps)),
        "adv-lib": lambda m, x, y, eps, steps: adv_lib.pgd_linf(m, x, y, eps, steps=steps, relative_step_size=0.25),
        "Foolbox": _foolbox(lambda steps: foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=steps)),
        "ART": _art_pgd,
    },
    "PGD L2": {
        "torchattacks": _torchattacks(lambda model, eps, steps: torchattacks.PGDL2(model, eps, eps / 4, steps)),
        "Foolbox": _foolbox(lambda steps: foolbox.attacks.L2PGD(rel_stepsize=0.25, steps=steps)),
    },
    "I-FGSM": {
        "torchattacks": _torchattacks(lambda model, eps, steps: torchattacks.BIM(model, eps, eps / steps, steps)),
        "Foolbox": _foolbox(lambda n: foolbox.attacks.LinfBasicIterativeAttack(rel_stepsize=1 / n, steps=n)),
    },
    "MI-FGSM": {
        "torchattacks": _torchattacks(lambda model, eps, steps: torchattacks.MIFGSM(model, eps, eps / steps, steps)),
    },
    "APGD": {
        "AutoAttack": _autoattack_apgd,
        "adv-lib": lambda m, x, y, eps, n: adv_lib.apgd(m, x, y, eps, torch.inf, n_iter=n, loss_function="ce"),
    },
    "Square": {"AutoAttack": _autoattack_square},
    "FWnucl": {"chop": _chop_frank_wolfe},
    "PGDnucl": {"plain, on SVD": _plain_nuclear_pgd},
    "FGSM": {
        "torchattacks": _torchattacks(lambda model, eps, _: torchattacks.FGSM(model, eps)),
        "Foolbox": _foolbox(lambda _: foolbox.attacks.FGSM()),
    },
    "FGM": {"Foolbox": _foolbox(lambda _: foolbox.attacks.FGM())},
    "DeepFool": {
        "adv-lib": lambda model, images, labels, _, steps: adv_lib.df(model, images, labels, steps=steps),
        "Foolbox": _foolbox(lambda steps: foolbox.attacks.L2DeepFoolAttack(steps=steps)),
    },
    # Five rounds from the default c of 0.001 would end too low. It needs ten steps, in the short trial too.
    "C&W": {
        "adv-lib": lambda model, images, labels, _, steps: adv_lib.carlini_wagner_l2(
            model,
            images,
            labels,
            initial_const=0.1,
            binary_search_steps=5 if steps > 2 else 1,
            max_iterations=max(steps, 10),
        ),
    },
    "JSMA": {"torchattacks": _torchattacks_jsma},
}


MINIMAL_PEERS: dict[str, tuple[Callable[[nn.Module, Tensor, Tensor], Tensor], ...]] = {
    "linf": (
        lambda *a: adv_lib.fmn(*a, torch.inf, steps=1000),
        lambda *a: adv_lib.pdpgd(*a, torch.inf, num_steps=1000),
    ),
    "l2": (lambda *a: adv_lib.ddn(*a, steps=1000), lambda *a: adv_lib.pdpgd(*a, 2, num_steps=1000)),
    "l1": (lambda *a: adv_lib.fmn(*a, 1, steps=1000), lambda *a: adv_lib.pdpgd(*a, 1, num_steps=1000)),
    "l0": (lambda *a: adv_lib.fmn(*a, 0, steps=1000), lambda *a: adv_lib.sigma_zero(*a, num_steps=1000)),
}
