import inspect
from importlib.resources import files

import pytest
from hydra import compose, initialize_config_module
from hydra.utils import get_class
from omegaconf import OmegaConf

from tracenorm import attacks, geometry
from tracenorm.cli.attack_config import build_suite, with_threats
from tracenorm.flags import REVISIONS

RADII = {"linf": "8/255", "l2": 0.5, "nuclear": 1.0}


def options(group):
    return sorted(path.name[:-5] for path in (files("tracenorm.conf") / group).iterdir() if path.name.endswith(".yaml"))


def config(*overrides):
    with initialize_config_module("tracenorm.conf", version_base="1.3"):
        return OmegaConf.to_container(compose("attack", list(overrides)).attack, resolve=True)


def suite(*overrides, transfer=False):
    return build_suite(config(*overrides), {"eps": RADII}, 7, transfer)


def test_configs_and_signatures_agree_and_every_attack_and_set_has_one():
    nodes = [config(f"attack={name}") for name in options("attack") if name != "suite"]
    assert [node["name"] for node in nodes] == [name for name in options("attack") if name != "suite"]
    nodes += [config("attack=fwnucl", f"attack/norm={name}")["norm"] for name in options("attack/norm")]
    for node in nodes:
        assert node.keys() - {"name", "_target_"} == inspect.signature(get_class(node["_target_"])).parameters.keys()
    exported = [getattr(package, name) for package in (attacks, geometry) for name in package.__all__]
    bases = (attacks.Attack, attacks.BlindSpot, geometry.Ball)
    wanted = {each for each in exported if inspect.isclass(each) and issubclass(each, bases)}
    wanted.remove(geometry.SparseBall)  # The names l0 and pixels say all there is to set.
    assert {get_class(node["_target_"]) for node in nodes} == {each for each in wanted if not inspect.isabstract(each)}


def test_each_attack_records_the_revision_that_its_stored_rows_are_held_to():
    names = [name for name in options("attack") if name not in ("suite", "blind_spot")]
    revisions = {name: suite(f"attack={name}").attacks[name].describe()["revision"] for name in names}
    assert revisions == dict.fromkeys(names, 1) | REVISIONS


def test_the_suite_members_keep_their_own_radii_and_share_the_rest():
    built = suite("attack.members.fwnucl.eps=[1,3,5,3]", "attack.draws=2", "attack.members.pgd.draws=3")
    linf = [8 / 255]
    assert built.radii == {"fwnucl": [1, 3, 5], "pgd": linf, "fgsm": linf, "auto_nuclear": [1], "auto_linf": linf}
    assert [attack.draws for attack in built.attacks.values()] == [2, 3, 2, 2, 2]
    assert {attack.seed for attack in built.attacks.values()} == {7}
    assert "fgsm" not in suite("attack.members.fgsm=null").attacks


@pytest.mark.parametrize(
    ("overrides", "norm", "radii"),
    [
        ("attack=pgd attack.norm=l2", "l2", [0.5]),
        ("attack=deepfool", "l2", None),
        ("attack=jsma attack.eps=10", "l0", [10]),
        ("attack=fwnucl attack/norm=nuclear attack.norm.channels=stacked", "nuclear-stacked", [1]),
        ("attack=fwnucl attack/norm=schatten attack.norm.p=inf", "schatteninf", [1]),
        ("attack=fwnucl attack/norm=lp attack.norm.p=3 attack.eps=2", "l3", [2]),
        ("attack=auto attack/norm=group attack.norm.groups=[4,2]", "group-4x2", [1]),
        ("attack=blind_spot attack@attack.attack=fgm attack.scale=0.8", "l2-blindspot(0.8,0)", [0.5]),
        ("attack=blind_spot attack@attack.attack=deepfool", "l2-blindspot(0.9,0)", None),
    ],
)
def test_the_radius_follows_the_set(overrides, norm, radii):
    built = suite(*overrides.split())
    ((name, attack),) = built.attacks.items()
    assert (attack.describe()["norm"], built.radii.get(name)) == (norm, radii)
    assert radii or attack.eps is None


def test_a_suite_member_takes_a_set():
    built = suite("attack/norm@attack.members.fwnucl.norm=group")
    assert isinstance(built.attacks["fwnucl"].ball, geometry.GroupBall)


def test_transfer_uses_full_strength_examples():
    assert not any(attack.early_stop for attack in suite(transfer=True).attacks.values())


@pytest.mark.parametrize(
    ("data", "choice", "radii"),
    [("mnist5k", "suite", [1, 3]), ("mnist", "suite", [1, 3]), ("cifar10", "suite", [1]), ("mnist", "fwnucl", [1])],
)
def test_on_mnist_the_suite_alone_asks_for_both_of_the_papers_nuclear_radii(data, choice, radii):
    built = build_suite(config(f"attack={choice}"), {"name": data, "eps": RADII}, 0, False)
    assert built.radii["fwnucl"] == built.radii.get("auto_nuclear", radii) == radii


@pytest.mark.parametrize(
    ("typed", "kept"),
    [("attack.draws=2", []), ("attack=pgd", ["pgd"]), ("attack.members.fgsm=null", ["fwnucl", "pgd"])],
)
def test_threats_join_the_attacks_that_were_chosen_and_take_the_suites_settings(typed, kept):
    built = with_threats({"l2": [1, None]}, [typed], config(typed), {"eps": RADII}, 7, False)
    *others, fixed, curve = built.attacks
    assert (others[:2], fixed, curve, built.radii[fixed]) == (kept, "auto_l2", "min_norm_l2", [1])
    assert {(built.attacks[key].seed, built.attacks[key].draws) for key in (fixed, curve)} == {(7, None if kept else 2)}


def test_the_suites_effort_reaches_the_members_that_have_one():
    members = suite("attack.effort=3").attacks
    assert {name for name, attack in members.items() if getattr(attack, "effort", 0) == 3} == {
        "auto_linf",
        "auto_nuclear",
    }
