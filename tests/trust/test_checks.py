"""The checks accept what is sound, refuse what is not, and say when they did not run."""

from math import comb

import pytest
import torch
from torch import nn
from toy_models import Around, convolutional, diagnosed, distances, eight_bit, linear

import tracenorm as tn
from tracenorm.attacks.auto import stages
from tracenorm.attacks.checks import Survivors, check_attack
from tracenorm.attacks.checks.alarms import FALSE_ALARM_RATE, is_alarming
from tracenorm.flags import is_trusted
from tracenorm.models.menet import MENet

EPS = 4 / 255


@pytest.mark.parametrize(
    ("front", "accepted"),
    [
        (eight_bit, True),
        (lambda x: (x * 127).floor() / 127, True),
        (lambda x: 0.5 * eight_bit(x) + 0.25, True),
        (lambda x: 1 - eight_bit(x), False),
        (lambda x: eight_bit(x).roll(1, 3), False),
        (lambda x: eight_bit(x)[:, [1, 0, 2]], False),
        (lambda x: eight_bit(x).mT, False),
    ],
    ids=["rounded", "seven bits", "dimmed", "inverted", "moved", "two channels swapped", "transposed"],
)
def test_bpda_is_trusted_only_where_the_identity_is_the_layers_slope(front, accepted):
    network, images, labels = convolutional()
    automatic = tn.FGSM(EPS)(nn.Sequential(Around(front), network), images, labels)
    declared = tn.FGSM(EPS)(nn.Sequential(tn.BPDA(front), network), images, labels)
    assert (automatic.trusted, "bpda" in automatic.flags, declared.trusted) == (accepted,) * 3


def test_a_steep_class_without_gradients_is_noticed_however_far_behind_it_lies():
    network, images, labels = linear(8, classes=100)
    pattern = 40 * torch.randn(192, 1, generator=torch.Generator().manual_seed(1))
    hidden = Around(lambda x, net: torch.cat([net(x), (x.detach() - 0.5).flatten(1) @ pattern - 400], 1), network)
    assert tn.FGSM(EPS)(hidden, images, labels).flags == ("misleading_gradients",)


def test_me_net_is_trusted_unless_the_network_behind_it_misleads():
    network, images, labels = convolutional(8)
    partly = Around(lambda x, net: net(x) + 2 * net(x.flip(3)).detach(), network)
    sound, faulty = (tn.FGSM(EPS)(nn.Sequential(MENet(keep=0.5), net), images, labels) for net in (network, partly))
    assert (sound.flags, faulty.flags) == (("random",), ("misleading_gradients", "random"))


@pytest.mark.parametrize(("offset", "precision"), [(0, "bfloat16"), (300, "float32")])
def test_a_bfloat16_copy_is_used_only_where_it_is_faithful(offset, precision):
    """An offset that the next layer takes off again swamps the image in bfloat16."""
    model, images, _ = convolutional(middle=nn.Conv2d(6, 6, 1))
    with torch.no_grad():
        model[0].bias += offset
        model[1].bias -= offset * model[1].weight.sum((1, 2, 3))
    result = tn.PGD(EPS, precision="bfloat16")(model, images, model(images).argmax(1))
    assert (result.settings["precision"], result.flags) == (precision, ())


def test_a_weak_attack_says_about_how_much_auto_would_take_off():
    network, images, labels = linear(200)
    truth = float((distances(network, images, labels) > EPS).float().mean())
    weak, strong = (diagnosed(tn.IFGSM(EPS, 2, size), network, images, labels) for size in (EPS / 10, EPS))
    assert "weak_attack" in weak.flags and not weak.trusted
    assert weak.auto_gain == pytest.approx(weak.robust_accuracy - truth, abs=0.05)
    assert strong.auto_gain == pytest.approx(strong.robust_accuracy - truth, abs=0.03)


def test_too_few_survivors_are_not_checked_and_say_so():
    network, images, labels = linear(200)
    order = distances(network, images, labels).argsort(descending=True)
    three, among_many = order[:3], torch.cat([order[:3], order[-60:]])
    few, many = (diagnosed(tn.PGD(EPS), network, images[rows], labels[rows]) for rows in (three, among_many))
    assert (few.flags, few.trusted) == (("not_checked",), False)
    assert (many.flags, many.trusted) == (("few_survivors",), True)


def backwards(images, net):
    return 2 * net(images).detach() - net(images)


def gathered(result, images, labels, chunk):
    survivors = Survivors(0)
    for rows in torch.arange(len(images)).split(chunk):
        outcomes = {name: getattr(result, name)[rows] for name in ("clean_correct", "success", "score")}
        survivors.add(images[rows], labels[rows], None, rows, **outcomes, random=False)
    return survivors


def test_the_checks_run_on_large_images():
    network, images, labels = linear(6, side=120)
    attack = tn.FGSM(1e-6)
    for model, flags in ((network, ()), (Around(backwards, network), ("unbounded_fails",))):
        model = tn.ReferenceModel(model)
        survivors = gathered(attack(model, images, labels), images, labels, 6)
        assert check_attack(model, attack, survivors, auto_gain=0).flags == flags


@pytest.mark.parametrize("chunk", [1, 7])
def test_the_findings_do_not_depend_on_the_chunks(chunk):
    network, images, labels = linear(150)
    attack, model = tn.FGSM(EPS / 2), tn.ReferenceModel(network)
    result = attack(model, images, labels)
    whole = tn.diagnose(network, images, labels, attack, result)
    assert check_attack(model, attack, gathered(result, images, labels, chunk)) == (whole.flags, whole.auto_gain)


def test_the_checks_cost_no_more_on_more_images():
    def passes(count):
        network, images, labels = linear(count)
        attack, seen = tn.PGD(EPS / 4), []
        result = attack(network, images, labels)
        network.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
        assert tn.diagnose(network, images, labels, attack, result).trusted
        return sum(seen)

    assert passes(2000) < 1.3 * passes(200)


@pytest.mark.parametrize(("trials", "rate"), [(5, 0.05), (32, 0.002), (32, 0.02), (900, 0.002)])
def test_an_alarm_sounds_from_the_first_count_that_chance_hardly_gives(trials, rate):
    first = next(count for count in range(trials + 1) if is_alarming(count, trials, rate))
    chances = [comb(trials, count) * rate**count * (1 - rate) ** (trials - count) for count in range(trials + 1)]
    assert sum(chances[first:]) <= FALSE_ALARM_RATE < sum(chances[first - 1 :])


def test_bpda_repairs_the_gradients_alone():
    assert is_trusted({"zero_gradients", "bpda", "random"})
    assert not any(is_trusted({"bpda", flag}) for flag in ("nan_logits", "weak_attack", "hidden_margins", "unknown"))


def test_a_short_auto_is_held_against_a_whole_one(monkeypatch):
    first = stages.Stage("too short", "true", 1, start="clean", sizes=(0.1, 0.1))
    monkeypatch.setattr(stages, "LINF", stages.LINF._replace(first=first, once=(), rounds=()))
    network, images, labels = linear()
    eps = float(distances(network, images, labels).median())
    short, whole = (diagnosed(tn.Auto(eps, effort=effort), network, images, labels) for effort in (0.5, 1))
    assert (short.flags, whole.flags) == (("one_step_wins", "weak_attack"), ())
