from dataclasses import replace

import pytest
from made_up_results import row

from tracenorm.flags import REVISIONS
from tracenorm.results import worst_cases

STEPS = {"fgsm": 1, "auto": None, "min_norm": None}
BLOCKED = "zero_gradients"


@pytest.fixture
def member(tmp_path):
    def make(attack, fault="", robust=50, **columns):
        columns = {"steps": STEPS.get(attack, 20), "flags": fault, "trusted": not fault} | columns
        return row(tmp_path, "a", attack, robust, **columns)

    return make


def worst(*members):
    (forwards,), (backwards,) = worst_cases(members), worst_cases(members[::-1])
    assert (forwards.row.trusted, forwards.row.flags) == (backwards.row.trusted, backwards.row.flags)
    return forwards.row


@pytest.mark.parametrize(
    ("members", "trusted", "flags"),
    [
        ({"fgsm": ""}, True, ""),
        ({"fwnucl": "weak_attack"}, False, "weak_attack"),
        ({"fwnucl": "weak_attack", "auto": ""}, True, ""),
        ({"pgd": BLOCKED, "auto": ""}, True, ""),
        ({"pgd": "", "auto": BLOCKED}, False, BLOCKED),
        ({"pgd": "", "apgd": BLOCKED}, False, BLOCKED),
        ({"pgd": "", "fgsm": BLOCKED}, True, ""),
        ({"pgd": BLOCKED, "fgsm": ""}, False, BLOCKED),
        ({"pgd": "", "apgd": "one_step_wins weak_attack"}, True, ""),
        ({"pgd": "", "apgd": f"weak_attack {BLOCKED}"}, False, f"weak_attack {BLOCKED}"),
        ({"pgd": "", "auto": "not_checked"}, True, ""),
        ({"fgsm": "nan_logits", "auto": ""}, False, "nan_logits"),
        ({"fgsm": "weak_attack", "auto": BLOCKED}, False, BLOCKED),
        ({"auto": "", "min_norm": BLOCKED}, False, BLOCKED),
    ],
)
def test_a_trusted_attack_must_vouch_and_nothing_stronger_object(member, members, trusted, flags):
    case = worst(*(member(*each) for each in members.items()))
    assert (case.trusted, case.flags) == (trusted, flags)


def test_strength_follows_the_algorithm_and_not_the_name(member):
    assert not worst(member("auto", algorithm="FGSM", steps=1), member("pgd", BLOCKED)).trusted
    assert worst(member("blind_spot", algorithm="Auto"), member("pgd", BLOCKED)).trusted


def test_of_the_attacks_with_no_radius_only_min_norm_vouches_for_one(member):
    weak = member("pgd", "weak_attack")
    assert not worst(weak, member("deepfool", eps=None)).trusted
    assert worst(weak, member("min_norm", eps=None)).trusted


def test_the_gain_and_the_audit_are_the_worst_cases_own(member):
    weak, fair = member("fgsm", "weak_attack", auto_gain=0.4), member("pgd", auto_gain=0.02)
    assert worst(weak, fair).auto_gain == 0.02
    case = worst(weak, fair, replace(member("auto"), audited=16, audit_broken=1))
    assert (case.auto_gain, case.audited, case.audit_broken) == (None, 16, 1)
    curve = member("min_norm", robust=0, eps=None, auto_gain=0.01)
    assert worst(curve, member("auto", audited=16, audit_broken=1)).audited == 16
    assert worst(weak, curve).auto_gain is None
    assert worst(fair, member("deepfool", eps=None, auto_gain=0.01)).auto_gain == 0.02


def test_old_rows_are_marked_and_do_not_overrule_todays_checks(member, monkeypatch):
    old = member("fwnucl", format=1)
    case = worst(old)
    assert (case.trusted, case.outdated, case.flags, case.format) == (True, True, "outdated", 1)
    assert not worst(old, member("pgdnucl", "weak_attack")).trusted
    assert not worst(member("auto", format=1), member("pgd", BLOCKED)).trusted
    assert not worst(old, member("auto")).outdated

    weaker = member("auto")
    monkeypatch.setitem(REVISIONS, "auto", weaker.arguments["revision"] + 1)
    assert worst(weaker).outdated and worst(weaker, member("pgd")).outdated
    assert not worst(weaker, member("auto")).outdated
