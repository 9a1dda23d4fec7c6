"""What changes no prediction changes no result."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F
from toy_models import Around, brief, convolutional, diagnosed, every_kind

import tracenorm as tn

RESOLUTION = 3e-4
"""Near 1,000, float32 cannot tell logits apart that are closer than a change of this size makes them."""
CHANGES = {
    "tiny": lambda logits: 1e-24 * logits,
    "huge": lambda logits: 1e18 * logits,
    "shifted": lambda logits: logits + 1000,
    "masked": lambda logits: F.pad(logits, (0, 2), value=-torch.inf),
    "masked by a number": lambda logits: F.pad(logits, (0, 1), value=-1e9),
}


@every_kind
def test_scaling_shifting_and_masking_change_no_success_distance_or_flag(kind):
    network, images, labels = convolutional(12)
    attack = brief(kind)
    run = partial(diagnosed, attack) if kind in (tn.PGD, tn.Auto) else attack
    plain = run(network, images, labels)
    assert plain.success.any()
    for name, change in CHANGES.items():
        found = run(Around(lambda x, net, change=change: change(net(x)), network), images, labels)
        assert (found.success.tolist(), found.flags) == (plain.success.tolist(), plain.flags), name
        assert found.distance.tolist() == pytest.approx(plain.distance.tolist(), rel=0.02, abs=RESOLUTION), name


@pytest.mark.parametrize("factor", [3e-29, 1e-7, 0.02, 500, 7e11])
@pytest.mark.parametrize("attack", [tn.PGD(0.012, loss="margin"), tn.DeepFool()], ids=["pgd", "deepfool"])
def test_with_a_loss_that_has_no_scale_any_factor_will_do(attack, factor):
    network, images, labels = convolutional(16)
    plain, found = (attack(Around(lambda x, net, by=by: by * net(x), network), images, labels) for by in (1, factor))
    assert (found.success.tolist(), found.flags) == (plain.success.tolist(), ())
    assert found.distance.tolist() == pytest.approx(plain.distance.tolist(), rel=0.02, abs=RESOLUTION)
