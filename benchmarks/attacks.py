"""Our attacks beside the peers', through the Python interface."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

import tracenorm as tn
from benchmarks import autoattack_cache
from benchmarks.inputs import DEVICE, IMAGENET, RESNET4B, RESNET18, RESNET20, SMALLCNN, UNTUNED, Victim
from benchmarks.peers import PEERS, Peer
from benchmarks.timing import FLOAT32, OURS, Line, Row, Run, race, seconds_of
from tracenorm.runtime import native_bfloat16


@dataclass(frozen=True)
class Setting:
    """An attack of ours, with its defaults, and the peers' number of steps for the same work."""

    build: Callable[[Victim], tn.Attack]
    steps: int


SETTINGS = {
    "PGD": Setting(lambda victim: tn.PGD(victim.linf, 20), 20),
    "PGD L2": Setting(lambda victim: tn.PGD(victim.l2, 20, norm="l2"), 20),
    "I-FGSM": Setting(lambda victim: tn.IFGSM(victim.linf, 10), 10),
    "MI-FGSM": Setting(lambda victim: tn.MIFGSM(victim.linf, 10), 10),
    "APGD": Setting(lambda victim: tn.APGD(victim.linf, 50), 50),
    "Square": Setting(lambda victim: tn.Square(victim.linf, 100), 100),
    "FWnucl": Setting(lambda victim: tn.FWNucl(victim.nuclear, 20), 20),
    "PGDnucl": Setting(lambda victim: tn.PGDNucl(victim.nuclear, 20), 20),
    "FGSM": Setting(lambda victim: tn.FGSM(victim.linf), 1),
    "FGM": Setting(lambda victim: tn.FGM(victim.l2), 1),
    "DeepFool": Setting(lambda _: tn.DeepFool(), 50),
    "C&W": Setting(lambda _: tn.CarliniWagner(steps=100, search_steps=5), 100),
    "JSMA": Setting(lambda _: tn.JSMA(variant="+Z", gamma=0.1), 153),
}


class Counted(nn.Module):
    """Counts the images that pass through a model, forwards or backwards."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.passes = model, 0
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        self._count(logits)
        if logits.requires_grad:
            logits.register_hook(self._count)
        return logits

    def _count(self, batch: Tensor) -> None:
        self.passes += len(batch)


def judged(
    peer: Peer, model: nn.Module, images: Tensor, labels: Tensor, eps: Any, steps: int, batch: int
) -> tuple[Tensor, Tensor, float]:
    """A peer's images, the classes of the clean ones and of those, and its passes per image."""
    model, found, classes = Counted(model), [], []
    torch.manual_seed(0)
    for clean, truth in zip(images.split(batch), labels.split(batch), strict=True):
        found.append(peer(model, clean, truth, eps, steps).detach())
        with torch.no_grad():
            classes.append(torch.stack([model(each).argmax(1) for each in (clean, found[-1])]))
    return torch.cat(found), torch.cat(classes, 1), model.passes / len(images)


@cache
def best_batch(victim: Victim) -> int:
    """The batch size at which the model's own forward and backward passes are fastest. Every peer's time follows it."""
    sizes = (4, 8) if victim.data == "photos" else (16, 32, 64, 128, 256)
    sizes = [size * (16 if DEVICE.type == "cuda" else 1) for size in sizes]
    model, images = victim.model(), victim.images(max(sizes))[0]

    def pace(size: int) -> float:
        batch = images[:size].clone().requires_grad_()
        return seconds_of(lambda: torch.autograd.grad(model(batch).sum(), batch)) / len(batch)

    return _fastest(sizes, pace)


def _fastest(choices: Sequence[Any], pace: Callable[[Any], float]) -> Any:
    """By the best of three turns, which a busy moment of the machine does not spoil."""
    turns = [[pace(choice) for choice in choices] for _ in range(3 * (len(choices) > 1))] or [[0.0]]
    return choices[int(torch.tensor(turns).amin(0).argmin())]


def contenders(
    peers: dict[str, Peer], model: nn.Module, images: Tensor, labels: Tensor, eps: Any, steps: int, batch: int
) -> dict[str, Callable[[], Any]]:
    """The peer that is fastest in a short trial."""
    batch = min(batch, len(images))
    trial = (model, images[:batch], labels[:batch], eps, min(steps, 2), batch)
    name = _fastest(list(peers), lambda name: seconds_of(partial(judged, peers[name], *trial)))
    return {f"{name} ({batch})": partial(judged, peers[name], model, images, labels, eps, steps, batch)}


def ours(attack: Any, model: nn.Module, images: Tensor, labels: Tensor, **call: Any) -> dict[str, Callable[[], Any]]:
    halves = attack.precision == "auto" and native_bfloat16(DEVICE)
    sides = {OURS: attack} | ({FLOAT32: replace(attack, precision="float32")} if halves else {})
    return {name: partial(each, model, images, labels, **call) for name, each in sides.items()}


def scorer(attack: Any, images: Tensor, labels: Tensor, targets: Tensor | None = None) -> Callable[[Any], Any]:
    """The accuracy left in percent or, for a minimal-norm attack, the median distance of the correct images."""

    def score(output: Any) -> dict[str, float]:
        if isinstance(output, tn.Result):
            found, correct, success = output.images, output.clean_correct, output.success
            passes = float(output.passes.float().mean())
        else:
            found, (before, after), passes = output
            correct, success = before == labels, after != labels if targets is None else after == targets
        if not attack.minimal:
            return {"strength": 100 * float((correct & ~success).float().mean()), "passes": passes}
        distances = attack.ball.norm(found - images).masked_fill(~success, torch.inf)
        return {"strength": float(distances[correct].median()), "passes": passes}

    return score


def attack_row(name: str, victim: Victim, count: int, *tags: str, note: str = "", **changes: Any) -> Row:
    """With the tag "checked", our side gets a model that an earlier call has checked."""
    setting = replace(SETTINGS[name], steps=changes.get("steps", SETTINGS[name].steps))
    work = name + (f"-{setting.steps}" if name not in ("FGSM", "FGM", "DeepFool", "C&W", "JSMA") else "") + note

    def run() -> Line:
        model, (images, labels) = victim.model(), victim.images(count)
        attack = replace(setting.build(victim), **changes)
        targets = (labels + 1) % 10 if name == "JSMA" else None
        # ART is slower than the others at every size, so the larger models are spared its trial.
        peers = {key: peer for key, peer in PEERS[name].items() if key != "ART" or victim is SMALLCNN}
        sides = ours(attack, _checked(attack, victim) if "checked" in tags else model, images, labels, targets=targets)
        # These drop finished images, so their batches shrink and had better start large.
        batch = (
            256
            if name in ("DeepFool", "Square")
            else best_batch(victim)
            if count > 1 and victim not in UNTUNED
            else count
        )
        sides |= contenders(peers, model, images, labels, attack.eps, setting.steps, batch)
        measure = f"median {attack.ball.name.upper()}" if attack.minimal else "accuracy"
        runs = race(sides, scorer(attack, images, labels, targets))
        return Line(work, f"{victim.name}, {count}", runs, measure, list(tags))

    return f"{work} {victim.name} {count}", run


def _checked(attack: tn.Attack, victim: Victim) -> Any:
    reference = tn.ReferenceModel(victim.model())
    attack(reference, *victim.images(8))
    return reference


def auto_row(victim: Victim, norm: str, count: int) -> Row:
    def run() -> Line:
        survived, seconds = autoattack_cache.outcomes(victim, norm, count)
        attack, (images, labels) = tn.Auto(getattr(victim, norm), norm=norm), victim.images(count)
        runs = race(ours(attack, victim.model(), images, labels), scorer(attack, images, labels))
        runs["AutoAttack (100)"] = Run(seconds, strength=100 * float(survived.mean()))
        return Line(f"Auto {norm.capitalize()}", f"{victim.name}, {count}", runs, "accuracy")

    return f"Auto {norm} {victim.name} {count}", run


def blind_spot_row(victim: Victim, count: int) -> Row:
    def run() -> Line:
        model, (images, labels) = victim.model(), victim.images(count)
        attack, peer = tn.BlindSpot(tn.PGD(victim.linf, 20), 0.9), PEERS["PGD"]["torchattacks"]

        def both_radii(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
            model(peer(model, images, labels, 0.9 * eps, steps))
            return peer(model, images, labels, eps, steps)

        sides = {OURS: partial(attack, model, images, labels)}
        sides |= contenders(
            {"torchattacks": both_radii}, model, attack.shifted(images), labels, victim.linf, 20, best_batch(victim)
        )
        runs = race(sides, scorer(attack, images, labels))
        return Line("Blind spot, PGD-20", f"{victim.name}, {count}", runs, "accuracy")

    return f"Blind spot {victim.name} {count}", run


def quick() -> Iterator[Row]:
    yield attack_row("PGD", RESNET18, 500, "robust")
    yield attack_row("FWnucl", RESNET18, 500, "robust")
    yield attack_row("PGD", SMALLCNN, 1000, "robust")
    yield attack_row("PGD", RESNET20, 500, "undefended")
    yield attack_row("DeepFool", RESNET4B, 500, "robust")
    yield attack_row("C&W", RESNET4B, 100, "robust")
    yield attack_row("JSMA", RESNET4B, 8)


def full() -> Iterator[Row]:
    yield from quick()
    for name in ("PGD L2", "I-FGSM", "MI-FGSM", "APGD", "Square"):
        yield attack_row(name, RESNET18, 100, "robust")
    for name in ("FWnucl", "PGD L2", "I-FGSM", "MI-FGSM", "APGD", "Square", "DeepFool", "C&W"):
        yield attack_row(name, RESNET20, 32 if name == "C&W" else 100, "undefended")
    for victim in (RESNET18, RESNET20):
        yield attack_row("PGDnucl", victim, 100)
    yield attack_row("PGD", RESNET18, 100, note=", the peers' step", step_size=2 / 255)
    yield attack_row("PGD", RESNET20, 100, note=", the peers' step", step_size=2 / 255)
    yield blind_spot_row(RESNET4B, 500)
    for name in ("FGSM", "FGM"):
        yield attack_row(name, RESNET18, 100)
        yield attack_row(name, RESNET4B, 10_000)
    for name in ("PGD", "FGSM"):
        yield attack_row(name, RESNET18, 1)
    yield attack_row("FGSM", RESNET18, 1, "checked", note=", a checked model")
    yield attack_row("Square", RESNET4B, 100, steps=2000)
    for count in (1000, 10_000):
        yield attack_row("PGD", RESNET4B, count)
    yield attack_row("FWnucl", RESNET20, 100, note=", full strength", early_stop=False)
    yield attack_row("FWnucl", IMAGENET, 16)
    yield attack_row("FWnucl", IMAGENET, 16, note=", full strength", early_stop=False)
    for victim in UNTUNED:
        yield attack_row("PGD", victim, 4 if victim.data == "photos" else 8, note=", full strength", early_stop=False)
    for victim, linf, l2 in ((RESNET4B, 100, 100), (SMALLCNN, 50, 50)):
        yield auto_row(victim, "linf", linf)
        yield auto_row(victim, "l2", l2)
