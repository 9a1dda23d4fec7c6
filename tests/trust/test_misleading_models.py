"""Each model predicts as a linear one does, whose robust accuracy has a closed form, but hides that from an attack."""

import pytest
import torch
from torch.nn import functional as F
from toy_models import Around, distances, eight_bit, linear

import tracenorm as tn

EPS = 4 / 255


def with_slope_of(value, path):
    return value.detach() + path - path.detach()


def lead(logits):
    return -logits.topk(2).values.diff()


def thermometer(images, net):
    return net((images[..., None] > (torch.arange(255) + 0.5) / 255).float().mean(-1))


def shuffled_pixels(images, net):
    """The network sees the pixels in another order, with its weights in that order too."""
    order = torch.arange(192) * 7 % 192
    shuffled = eight_bit(images).flatten(1)[:, order].view_as(images)
    return net[0](shuffled) @ net[1].weight[:, order].T + net[1].bias


def steep_staircase(images, net):
    levels = images * 255
    return net((levels.floor() + torch.sigmoid(60 * (levels - levels.floor() - 0.5))) / 255)


def sawtooth_margin(images, net):
    """Within each band of the margin the reported one runs backwards, as in Chen et al.'s AAA defence."""
    logits = net(images)
    margin = lead(logits)
    return logits * (2 * margin.detach().floor() + 1.01 - margin) / margin.clamp(min=1e-9)


def blind_near_the_boundary(images, net):
    logits = net(images)
    return logits.where(lead(logits) > 0.7, logits.detach())


def backwards_on_one_class(images, net):
    logits = net(images)
    return logits.where(logits.argmax(1, keepdim=True) != 2, with_slope_of(logits, -logits))


def backwards_off_the_grid(images, net):
    logits, moved = net(images), (images - eight_bit(images)).abs().amax((1, 2, 3)) > 1e-5
    return logits.where(~moved[:, None], with_slope_of(logits, -logits))


def runner_up_hidden(images, net):
    logits = net(images)
    second = F.one_hot(logits.topk(2).indices[:, 1], 4)
    return logits - 50 * second


MODELS = {
    "thermometer code": thermometer,
    "shuffled pixels behind rounding": shuffled_pixels,
    "steep staircase": steep_staircase,
    "one channel rounded": lambda x, net: net(torch.cat([x[:, :2], eight_bit(x[:, 2:])], 1)),
    "negative behind rounding": lambda x, net: -net(1 - eight_bit(x)),
    "mirrored gradient": lambda x, net: net(with_slope_of(x, x.flip(3))),
    "ripples": lambda x, net: net(x + 1e-4 * torch.sin(3e4 * x)),
    "labels only": lambda x, net: F.one_hot(net(x).argmax(1), 4).float(),
    "votes with a faint false slope": lambda x, net: F.one_hot(net(x).argmax(1), 4) - 1e-3 * net(x),
    "probabilities to two digits": lambda x, net: (lambda p: with_slope_of(p.round(decimals=2), p))(net(x).softmax(1)),
    "distilled": lambda x, net: (200 * net(x)).softmax(1),
    "log of a saturated softmax": lambda x, net: ((200 * net(x)).softmax(1) + 1e-30).log(),
    "saturated tanh": lambda x, net: (lambda z: (30 * (z - z.amax(1, keepdim=True))).tanh())(net(x)),
    "constant margin": lambda x, net: (lambda z: z / lead(z).clamp(min=1e-9))(net(x)),
    "inverse margin": lambda x, net: (lambda z: z / lead(z).clamp(min=1e-3) ** 2)(net(x)),
    "sawtooth margin": sawtooth_margin,
    "runner-up hidden": runner_up_hidden,
    "top class only": lambda x, net: (lambda z: z.where(z == z.amax(1, keepdim=True), -1e4))(net(x)),
    "blind near the boundary": blind_near_the_boundary,
    "backwards on one class": backwards_on_one_class,
    "backwards off the grid": backwards_off_the_grid,
    "random temperature": lambda x, net: net(x) * torch.randn(len(x), 1).mul(3).exp(),
    "random and rounded": lambda x, net: net(eight_bit(x + 1e-3 * torch.randn_like(x))),
}
REPAIRED = {"thermometer code", "mirrored gradient", "ripples", "distilled", "random temperature", "random and rounded"}


@pytest.mark.parametrize("attack", [tn.PGD(EPS), tn.Auto(EPS, effort=0.05)], ids=["pgd", "auto"])
@pytest.mark.parametrize("name", MODELS)
def test_the_figure_is_right_or_untrusted(name, attack):
    network, images, labels = linear()
    truth = float((distances(network, images, labels) > EPS).float().mean())
    model = tn.ReferenceModel(Around(MODELS[name], network))
    result = attack(model, images, labels)
    if result.trusted:  # The checks only ever add flags.
        result = tn.diagnose(model, images, labels, attack, result)
    assert result.clean_correct.float().mean() > 0.95
    assert not result.trusted or result.robust_accuracy == pytest.approx(truth, abs=0.051)
    assert result.trusted or name not in REPAIRED


def test_a_threshold_just_outside_the_ball_is_no_fault():
    """Madry's LeNet learns one. The waves within the ball make the check look closely."""

    def thresholded(images, net):
        change = (images - 0.5).abs()
        return net(images + 0.05 * torch.sin(torch.linspace(10, 40, 8) * images) + 50 * (change - 0.2501).relu())

    images = torch.full_like(linear()[1][:8], 0.5)
    model = tn.ReferenceModel(Around(thresholded, linear()[0]))
    assert not tn.Auto(0.25, effort=0.05)(model, images, model.predict(images)).flags
