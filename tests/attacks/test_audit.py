"""Auto's audit, on a linear model, where the truth is known."""

import torch
from torch import nn
from torch.nn import functional as F

import tracenorm as tn


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("normal", torch.randn(144, 1, generator=torch.Generator().manual_seed(0)).sign())

    def forward(self, images):
        margin = (images.flatten(1) - 0.5) @ self.normal
        return F.pad(margin - 10, (1, 0))


def images(count):
    return 0.5 + 0.02 * torch.randn(count, 1, 12, 12, generator=torch.Generator().manual_seed(1))


def test_it_takes_the_closest_survivors_and_breaks_none_where_the_plan_was_exact():
    model, clean = Linear(), images(40)
    margins = model(clean)[:, 1] + 144 * 0.068
    result = tn.Auto(0.068)(model, clean, [0] * 40)
    assert result.success.tolist() == (margins > 0).tolist()
    closest = margins.masked_fill(result.success, -torch.inf).topk(2).indices
    assert result.extras["audited"].nonzero()[:, 0].tolist() == sorted(closest.tolist())
    assert not result.extras["audit_success"].any()


def test_a_family_that_breaks_some_goes_on_to_the_rest(monkeypatch):
    """With no stage but one short step, the audit must find the rest."""
    from tracenorm.attacks.auto import stages

    weak = stages.LINF._replace(first=stages.Stage("short", "true", 1, start="clean", sizes=(0.5, 0.5)))
    monkeypatch.setattr(stages, "LINF", weak._replace(once=(), rounds=()))
    model, clean = Linear(), images(40)
    breakable = model(clean)[:, 1] + 144 * 0.07 > 0
    result = tn.Auto(0.07)(model, clean, [0] * 40)
    assert breakable.sum() > 20
    assert result.success.tolist() == result.extras["audit_success"].tolist() == breakable.tolist()


def test_a_short_effort_has_no_audit():
    assert "audited" not in tn.Auto(0.06, effort=0.5)(Linear(), images(4), [0] * 4).extras
