"""The manual's tables of attack strength. Nothing here is timed."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import inf
from unittest.mock import patch

import torch
from torch import Tensor, nn

import tracenorm as tn
from benchmarks.autoattack_cache import survivors
from benchmarks.inputs import DEVICE, HELD_OUT, RESNET4B, RESNET18, RESNET20, SMALLCNN, UNSEEN, ZOO_WITH_GRADIENTS
from benchmarks.table import print_rows
from tracenorm.attacks import square
from tracenorm.attacks.auto import stages
from tracenorm.attacks.loop import early_stopping

Lines = Iterator[list[object]]


def percent(fooled: Tensor) -> str:
    return f"{100 * float((~fooled).double().mean()):.1f}"


def with_passes(result: tn.Result) -> str:
    return f"{percent(result.success)} ({float(result.passes.double().mean()):.0f})"


def schedules() -> Lines:
    names = ("short", "harmonic", "line_search", "paper")
    yield ["Model, radius", *(f"`{name}`" for name in names)]
    for victim, eps in ((RESNET18, 1), (RESNET4B, 1), (RESNET20, 0.15), (SMALLCNN, 3)):
        results = (tn.FWNucl(eps, 20, name)(victim.model(), *victim.images(500)) for name in names)
        yield [f"{victim.name}, {eps}", *map(with_passes, results)]


def giving_up() -> Lines:
    """The images that early stopping loses, of those that the same attack fools when it gives none up."""
    kinds = (tn.PGD, tn.APGD, tn.FWNucl)
    yield ["Model, images", *(f"`{kind.__name__}`: lost (passes, against)" for kind in kinds)]
    for victim, count in (*((victim, 1000) for victim in (*ZOO_WITH_GRADIENTS, RESNET4B)), (RESNET18, 100)):
        cells = []
        for attack in (tn.PGD(victim.linf), tn.APGD(victim.linf, 50), tn.FWNucl(1)):
            quick = attack(victim.model(), *victim.images(count))
            with patch.object(early_stopping, "STEADY", 2):
                patient = attack(victim.model(), *victim.images(count))
            passes = (f"{float(result.passes.double().mean()):.0f}" for result in (quick, patient))
            cells.append(f"{int((patient.success & ~quick.success).sum())} ({', '.join(passes)})")
        yield [f"{victim.name}, {count}", *cells]


def giving_up_in_square() -> Lines:
    yield ["Model", f"Fall after step {square.COARSE_PROPOSALS}", "Lost", "Passes", "Without giving up"]
    for victim in (*HELD_OUT, *UNSEEN):
        attack = partial(tn.Square(victim.linf), victim.model(), *victim.images(100))
        quick = attack()
        with patch.object(square, "LEAST_RISES", inf):
            patient = attack()
        late = patient.first_success_step > square.COARSE_PROPOSALS
        counts = (patient.success & late, patient.success & ~quick.success)
        passes = (f"{float(result.passes.double().mean()):.0f}" for result in (quick, patient))
        yield [victim.name, *(int(each.sum()) for each in counts), *passes]


def without_each_stage() -> Lines:
    """`Auto` in Linf on 300 images of each zoo model with gradients."""
    plan = stages.LINF
    plans = {"Nothing": plan, "The audit": plan._replace(audits=())}
    for name in (stage.name for stage in (*plan.once, *plan.rounds)):
        once, rounds = (tuple(stage for stage in part if stage.name != name) for part in (plan.once, plan.rounds))
        plans[f"The audit and {name}"] = plan._replace(once=once, rounds=rounds, audits=())
    yield ["Taken out", "Images left", "Passes"]
    for name, shorter in plans.items():
        with patch.object(stages, "LINF", shorter):
            results = [tn.Auto(victim.linf)(victim.model(), *victim.images(300)) for victim in ZOO_WITH_GRADIENTS]
        passes = torch.cat([result.passes for result in results]).double().mean()
        yield [name, sum(int(result.robust.sum()) for result in results), f"{float(passes):.0f}"]


def nuclear() -> Lines:
    yield ["Model", "Radius", "Clean", "The paper's FWnucl-20", "`FWNucl`", "`PGDNucl`", "`Auto` (passes)"]
    for victim, eps in ((SMALLCNN, 1), (SMALLCNN, 3), (SMALLCNN, 5), (RESNET18, 1), (RESNET4B, 1)):
        paper = replace(tn.FWNucl(eps, 20, "paper"), loss="cross_entropy")
        attacks = (paper, tn.FWNucl(eps), tn.PGDNucl(eps), tn.Auto(eps, norm="nuclear"))
        *plain, auto = (attack(victim.model(), *victim.images(500)) for attack in attacks)
        yield [victim.name, eps, percent(~auto.clean_correct), *(percent(r.success) for r in plain), with_passes(auto)]


def madry() -> Lines:
    """The better Madry model of `make paper`."""
    model = tn.load("outputs/paper/small/models/mnist-smallcnn-madry/checkpoints/best.ckpt").requires_grad_(False)
    images, labels = SMALLCNN.images(100)
    ours = tn.Auto(0.3)(model.to(DEVICE), images, labels)
    theirs = ~survivors(model, images, labels, "linf", 0.3)
    yield ["Clean", "`Auto`", "AutoAttack", "Both"]
    yield [*map(percent, (~ours.clean_correct, ours.success, theirs, ours.success | theirs))]


class Layer(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)


def false_defences() -> Lines:
    from benchmarks.peers import PEERS

    network, (images, labels), attack = RESNET4B.model(), RESNET4B.images(200), tn.Auto(RESNET4B.linf)
    models = {
        "None": network,
        "Rounding to 8 bits": nn.Sequential(Layer(lambda x: (x * 255).round() / 255), network),
        "Logits times 1,000": nn.Sequential(network, Layer(lambda z: 1000 * z)),
        "Noise of 0.05 on the logits": nn.Sequential(network, Layer(lambda z: z + 0.05 * torch.randn_like(z))),
    }
    yield ["Defence", "torchattacks' PGD-20", "`Auto`", "Flags"]
    for name, model in models.items():
        torch.manual_seed(0)
        theirs = model(PEERS["PGD"]["torchattacks"](model.eval(), images, labels, attack.eps, 20)).argmax(1) != labels
        ours = tn.diagnose(model, images, labels, attack, attack(model, images, labels))
        yield [name, percent(theirs), percent(ours.success), ", ".join(f"`{flag}`" for flag in ours.flags)]


if __name__ == "__main__":
    makers = (schedules, giving_up, giving_up_in_square, without_each_stage, nuclear, madry, false_defences)
    tables = {table.__name__.replace("_", "-"): table for table in makers}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.strength", description=__doc__)
    parser.add_argument("table", choices=tables)
    print_rows(tables[parser.parse_args().table]())
