"""Every form that a model comes in is attacked like the plain network inside it."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from toy_models import Around, classes_alone, convolutional

import tracenorm as tn

ATTACK = tn.PGD(0.012, 8)
ANY = ({0: torch.export.Dim.AUTO},)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


@dataclass(slots=True)
class Slotted:
    scores: torch.Tensor


class Predictor:
    def __init__(self, network):
        self.parts = {"network": network}

    def __call__(self, images):
        return self.parts["network"](images)


def returning(form):
    return lambda net, _: Around(lambda x, net: form(net(x), net[:4](x)), net)


FORMS = {
    "tuple": returning(lambda z, features: (z, features)),
    "list of one": returning(lambda z, _: [z]),
    "loss first": returning(lambda z, _: (z.sum(), z, None)),
    "nested": returning(lambda z, features: ((z, features), None)),
    "auxiliary": returning(lambda z, _: namedtuple("Outputs", "logits aux")(z, -z)),
    "dict": returning(lambda z, features: {"features": features[:, :3], "logits": z}),
    "dict of other names": returning(lambda z, _: OrderedDict(out=z, label=z.argmax(1))),
    "attribute": returning(lambda z, features: SimpleNamespace(hidden=features, logits=z)),
    "dataclass": returning(lambda z, _: Slotted(z)),
    "squeezed": returning(lambda z, _: z.squeeze()),
    "unflattened": returning(lambda z, _: z[..., None, None]),
    "log-probabilities": returning(lambda z, _: z.log_softmax(1)),
    "softmax": returning(lambda z, _: z.softmax(-1)),
    "softmax by hand": returning(lambda z, _: z.exp() / z.exp().sum(1, keepdim=True)),
    "softmax layer": lambda net, _: nn.Sequential(net, nn.Softmax(1)),
    "sigmoid layer": lambda net, _: nn.Sequential(net, nn.Sigmoid()),
    "function": lambda net, _: lambda images: net(images),
    "method": lambda net, _: net.forward,
    "partial": lambda net, _: partial(nn.Sequential.forward, net),
    "object": lambda net, _: Predictor(net),
    "exported": lambda net, x: torch.export.export(nn.Sequential(net, nn.Sigmoid()), (x,), dynamic_shapes=ANY).module(),
    "exported for one batch size": lambda net, x: torch.export.export(net, (x[:5],)),
    "traced": torch.jit.trace,
    "frozen": lambda net, _: torch.jit.freeze(torch.jit.script(net)),
    "fx": lambda net, _: torch.fx.symbolic_trace(net),
    "reentrant": lambda net, _: Around(lambda x, net: checkpoint(net, x, use_reentrant=True), net),
    "reentrant in parts": lambda net, _: Around(
        lambda x, net: checkpoint_sequential(net, 2, x, use_reentrant=True), net
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_changes_no_outcome(name):
    network, images, labels = convolutional()
    expected = ATTACK(network, images, labels).success
    model = FORMS[name](network, images)
    result = ATTACK(model, images, labels)
    assert 0 < expected.sum() < len(images)
    assert result.success.tolist() == expected.tolist()
    assert set(result.flags) <= {"probabilities"}
    assert ATTACK(model, images[:1], labels[:1]).success == expected[0]
    assert all(weight.grad is None and weight.requires_grad for weight in network.parameters())


@pytest.mark.parametrize(
    "form", [lambda z: z, lambda z: z[:, 0], torch.squeeze, torch.sigmoid, lambda z: z.sigmoid().squeeze()]
)
@pytest.mark.parametrize("attack", [ATTACK, tn.DeepFool(0.12)], ids=["pgd", "deepfool"])
def test_a_single_score_stands_for_two_classes(form, attack):
    network, images, _ = convolutional(classes=1)
    pair = Around(lambda x, net: F.pad(net(x), (1, 0)), network)
    labels = classes_alone(pair, images)
    result = attack(Around(lambda x, net: form(net(x)), network), images, labels)
    assert result.trusted and result.success.tolist() == attack(pair, images, labels).success.tolist()


def test_a_saturated_sigmoid_is_judged_by_its_own_ties():
    network, images, _ = convolutional()
    model = Around(lambda x, net: (20 * net(x)).sigmoid(), network)
    labels = classes_alone(model, images)
    result = tn.Auto(0.012, effort=0.1)(model, images, labels)
    assert result.clean_correct.all()
    assert torch.equal(result.success, classes_alone(model, result.images) != labels)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda z, features: (features, z), "any may be the logits"),
        (lambda z, _: z.argmax(1), "as floats"),
        (lambda z, _: "cat", "without scores"),
        (lambda z, _: 1 / (1 + (-z[:, 0]).exp()), "a logit or a probability"),
    ],
)
def test_an_ambiguous_output_names_the_choice(form, message):
    network, images, labels = convolutional()
    with pytest.raises(tn.InputError, match=message):
        ATTACK(returning(form)(network, images), images, labels % 2)
