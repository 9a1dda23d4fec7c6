import random
import subprocess
import sys
import threading
import time
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from linear_task import PATTERNS, Linear, Own, linf_distances, sample
from pytorch_lightning import Trainer
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset

from tracenorm import FGSM, PGD, AttackCallback, DeepFool, InputError, LpBall, evaluate
from tracenorm.cli.attack import main
from tracenorm.evaluation import bar, chunks, evaluator
from tracenorm.evaluation import folder as publishing
from tracenorm.evaluation.evaluator import Evaluator
from tracenorm.flags import REVISIONS
from tracenorm.report import as_text
from tracenorm.results import accuracy_curve, load_examples, load_outcomes, read_results

IMAGES, LABELS = PAIR = sample(61)
DISTANCES = linf_distances(IMAGES, LABELS).numpy()
DIGITS = TensorDataset(IMAGES, LABELS)
STEP = FGSM(0.01)
WRITE_REPORT = publishing.write_report
pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec)")


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(publishing, "_draw", lambda *_: None)
    monkeypatch.setattr(publishing, "write_report", lambda _, path: path.touch())


@pytest.fixture
def checked(monkeypatch):
    """Records what the checks were given, in place of running them."""
    seen = []

    def record(model, attack, survivors, auto_gain):
        seen.append([each.index_ for each in survivors.kept])
        return evaluator.Findings((), auto_gain)

    monkeypatch.setattr(evaluator, "check_attack", record)
    return seen


def figures(rows):
    """All that must not depend on the door."""
    own = dict.fromkeys(("checkpoint", "model", "data", "weights", "command", "outcomes", "seconds"))
    return [(replace(row, **own), load_outcomes(row.outcomes), list(load_examples(row.outcomes))[:6]) for row in rows]


def indices(found):
    return load_outcomes(found.rows[0].outcomes)["index"].tolist()


def command(tmp_path, options):
    np.savez(tmp_path / "task.npz", x_test=IMAGES.numpy(), y_test=LABELS.numpy())
    inputs = f"model=custom model.factory=linear_task.Linear data=npz data.path={tmp_path / 'task.npz'}"
    main([*inputs.split(), *options.split(), f"hydra.run.dir={tmp_path / 'out'}"])
    return read_results(tmp_path / "out")


class Streamed(IterableDataset):
    def __iter__(self):
        return zip(IMAGES, LABELS, strict=True)


def test_threats_give_the_closed_form_accuracy_and_print_as_the_command_does():
    found = evaluate(Linear(), DataLoader(DIGITS, 16), threats={"linf": ["2/255", 0.01], LpBall(2): 0}, name="mine")
    exact = [(eps < DISTANCES).mean() for eps in (2 / 255, 0.01, 0)]
    for rows in (found.rows, found.worst_cases):
        assert [(row.norm, row.eps) for row in rows] == [("linf", 2 / 255), ("linf", 0.01), ("l2", 0)]
        assert [row.robust_accuracy for row in rows] == exact and all(row.trusted and row.n == 61 for row in rows)
    assert str(found) == as_text(found.rows) and "mine" in str(found) and "mine" in found._repr_html_()


@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_three_doors_give_the_same_rows(tmp_path, noise):
    attack = PGD(0.01, 3, draws=2)
    rows = command(tmp_path, f"+model.args.noise={noise} attack=pgd attack.eps=0.01 attack.steps=3 attack.draws=2")
    callback = AttackCallback(attack)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(accelerator="cpu", callbacks=[callback], **quiet).test(
        Own(noise=noise), DataLoader(DIGITS, 7), verbose=False
    )
    for found in (callback.evaluation, evaluate(Linear(noise=noise), DataLoader(DIGITS, 5), attacks=attack)):
        np.testing.assert_equal(figures(found.rows), figures(rows))


@pytest.mark.parametrize("targets", ["random", 2])
def test_samples_seed_and_targets_mean_what_they_mean_on_the_command_line(tmp_path, checked, targets):
    rows = command(tmp_path, f"attack=fgsm attack.eps=0.01 samples=20 seed=3 targets={targets}")
    found = evaluate(Linear(), DataLoader(DIGITS, 9), attacks=STEP, samples=20, seed=3, targets=targets)
    np.testing.assert_equal(figures(found.rows), figures(rows))


@pytest.mark.parametrize(
    "data",
    [
        DIGITS,
        (IMAGES.numpy(), LABELS.tolist()),
        DataLoader(DIGITS, 7, shuffle=True, drop_last=True),
        DataLoader(DIGITS, batch_sampler=[range(30, 61), range(30)]),
        DataLoader(Streamed(), 13),
        Streamed(),
        list(zip(IMAGES, LABELS.tolist(), strict=True)),
        list(DataLoader(DIGITS, 10)),
    ],
)
def test_every_form_of_the_data_gives_the_same_rows(data, checked):
    expected, found = (evaluate(Linear(), each, attacks=STEP, samples=40).rows for each in (PAIR, data))
    np.testing.assert_equal(figures(found), figures(expected))


def test_a_loaders_sampler_and_the_datas_own_targets_are_kept_to(checked):
    part = evaluate(Linear(), DataLoader(DIGITS, 4, sampler=SubsetRandomSampler(range(30, 61))), attacks=STEP)
    assert (part.rows[0].n, part.rows[0].clean_accuracy) == (31, (DISTANCES[30:] > 0).mean())
    aimed = evaluate(Linear(), (IMAGES, LABELS, torch.ones_like(LABELS)), attacks=STEP, targets="data")
    assert indices(aimed) == (LABELS != 1).nonzero()[:, 0].tolist()


def test_the_checks_and_the_examples_do_not_follow_the_chunks(checked):
    attacks = [STEP, DeepFool()]
    whole, *cut = (evaluate(Linear(), PAIR, attacks=attacks, chunk=chunk).rows for chunk in (None, 3, 25))
    for rows in cut:
        for one, other in zip(whole, rows, strict=True):
            assert load_examples(one.outcomes).position.tolist() == load_examples(other.outcomes).position.tolist()
    assert checked[:2] == checked[2:4] == checked[4:] and len(checked[0]) == round(61 * whole[0].robust_accuracy)


def test_images_of_mixed_sizes_are_all_attacked_and_checked(checked, monkeypatch):
    def model(images):
        return (images[..., :8, :8].flatten(1) - 0.5) @ PATTERNS.T

    data = [(torch.nn.functional.pad(image, (0, number % 5)), LABELS[number]) for number, image in enumerate(IMAGES)]
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 300)  # so that unfilled chunks must leave early
    (mixed,), (alike,) = (evaluate(model, each, attacks=STEP).rows for each in (data, PAIR))
    assert (mixed.n, mixed.robust_accuracy) == (61, alike.robust_accuracy) and checked[0] == checked[1]


@pytest.mark.parametrize(("chunk", "widths"), [(None, 1), (1, 1), (None, 5)])
def test_misleading_gradients_are_found_in_any_chunks_and_among_mixed_sizes(chunk, widths):
    def model(images):
        pixels = images[..., :8].flatten(1) - 0.5
        return (1.001 * pixels.detach() - 0.001 * pixels) @ PATTERNS.T

    data = [(torch.nn.functional.pad(IMAGES[i], (0, i % widths)), LABELS[i]) for i in range(40, 61)]
    (row,) = evaluate(model, data, attacks=PGD(0.1, 3), chunk=chunk).rows
    assert not row.trusted and "misleading_gradients" in row.flags


def test_a_minimal_attacks_examples_lie_at_the_quantiles(checked):
    (row,) = evaluate(Linear(), PAIR, attacks=DeepFool(), samples=45, chunk=10).rows
    outcomes, examples = load_outcomes(row.outcomes), load_examples(row.outcomes)
    radii = np.quantile(outcomes["distance"][outcomes["clean_correct"]], [0.1, 0.5, 0.9], method="inverted_cdf")
    assert examples.distance[:3].tolist() == radii.tolist()
    moved = np.linalg.norm((examples.adversarial - examples.clean).reshape(6, -1), axis=1)
    assert moved == pytest.approx(examples.distance, rel=1e-3)


def test_the_radius_none_gives_the_curve_whose_examples_join_the_worst_case_at_every_radius():
    timid = [PGD(eps, 2, step_size=1e-5, start="zero") for eps in (0.008, 0.015)]
    found = evaluate(Linear(), PAIR, {"linf": None}, attacks=timid)
    *weak, row = found.rows
    assert (row.attack, row.eps, row.trusted, [each.trusted for each in weak]) == ("min_norm", None, True, [False] * 2)
    assert row.median_low < np.median(DISTANCES[DISTANCES > 0]) <= row.median_distance < row.median_high
    for case, each in zip(found.worst_cases, weak, strict=True):
        assert (case.eps < DISTANCES).mean() <= case.robust_accuracy < each.robust_accuracy
        assert case.robust_accuracy == pytest.approx(accuracy_curve(row).at(case.eps))
        assert case.trusted and case.auto_gain is None


def test_the_runs_own_auto_says_how_weak_another_attack_is():
    timid = PGD(0.015, 2, step_size=1e-4, start="zero")
    found = evaluate(Linear(), PAIR, {"linf": 0.015}, attacks={"timid": timid})
    (weak, auto), (worst,) = found.rows, found.worst_cases
    assert weak.auto_gain == pytest.approx(weak.robust_accuracy - auto.robust_accuracy) and weak.auto_gain > 0.1
    assert (weak.attack, weak.trusted, "weak_attack" in weak.flags) == ("timid", False, True)
    assert (worst.trusted, worst.flags, worst.auto_gain) == (True, "", None)


def test_an_audit_and_wins_without_gradients_are_counted_over_chunks_of_which_some_have_none():
    class Audited(FGSM):
        def curve(self, model, images, labels, radii, targets=None, indices=None):
            (result,) = super().curve(model, images, labels, radii, targets, indices)
            if indices[0] < 16:
                return [result]
            marks = {"audited": indices % 2 == 0, "audit_success": indices % 20 == 0, "gradient_free": indices % 5 == 0}
            return [replace(result, extras=marks)]

    found = evaluate(Linear(), PAIR, attacks=Audited(0.01), chunk=16)
    for row in (*found.rows, *found.worst_cases):
        assert (row.audited, row.audit_broken, row.flags, row.trusted) == (23, 3, "gradient_free_wins", False)
    assert "3 of 23" in str(found)


def test_the_model_and_the_random_state_are_left_as_they_were(checked):
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(1), Linear(noise=0.1)).train()

    def state():
        return [
            torch.get_rng_state(),
            np.random.get_state(),
            random.getstate(),
            str(model.state_dict()),
            model.training,
        ]

    before = state()
    evaluate(model, DataLoader(DIGITS, 8, shuffle=True), attacks=STEP, device="cpu")
    np.testing.assert_equal(state()[1:], before[1:])
    assert torch.equal(state()[0], before[0]) and all(weight.grad is None for weight in model.parameters())


def test_only_a_few_chunks_are_ever_in_memory(checked, monkeypatch):
    alive, most, add = weakref.WeakSet(), [], Evaluator.add

    class Endless(Dataset):
        def __len__(self):
            return 1500

        def __getitem__(self, index):
            return IMAGES[index % 61], LABELS[index % 61]

    def watched(self, chunk):
        alive.add(chunk.images.untyped_storage())
        most.append(len(alive))
        add(self, chunk)

    monkeypatch.setattr(Evaluator, "add", watched)
    evaluate(Linear(), Endless(), attacks=STEP, chunk=100)
    assert len(most) == 15 and max(most) <= 2


def test_a_broken_call_resumes_in_its_folder_and_a_finished_one_is_read(tmp_path, checked, monkeypatch):
    settings, attack, attacked = {"attacks": PGD(0.01, 3), "chunk": 16}, Evaluator._attack, []
    unbroken = evaluate(Linear(), PAIR, **settings)

    def breaks_once(self, cells, chunk, shared):
        attacked.append(int(chunk.indices[0]))
        if len(attacked) == 3:
            raise KeyboardInterrupt
        return attack(self, cells, chunk, shared)

    monkeypatch.setattr(Evaluator, "_attack", breaks_once)
    with pytest.raises(KeyboardInterrupt):
        evaluate(Linear(), PAIR, folder=tmp_path, **settings)
    with pytest.raises(InputError, match="different work"):
        evaluate(Linear(tilt=0.1), PAIR, folder=tmp_path, **settings)
    resumed = evaluate(Linear(), DataLoader(DIGITS, 5), folder=tmp_path, **settings)
    np.testing.assert_equal(figures(resumed.rows), figures(unbroken.rows))
    assert evaluate(Linear(), PAIR, folder=tmp_path, **settings).rows == resumed.rows == read_results(tmp_path)
    assert attacked == [0, 16, 32, 32, 48] and checked[0] == checked[1]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"model": Linear(tilt=0.1)}, "weights"),
        ({"model": torch.nn.Sequential(torch.nn.Hardtanh(0, 0.5), Linear())}, "behaviour"),
        ({"data": (IMAGES.index_fill(0, torch.tensor([60]), 0.5), LABELS)}, "images"),
        ({"data": (IMAGES, LABELS.index_fill(0, torch.tensor([60]), 1))}, "images"),
        ({"attacks": FGSM(0.02)}, "attacks"),
        ({"targets": "next"}, "targets"),
    ],
)
def test_a_folder_refuses_other_work(tmp_path, checked, other, cause):
    work = {"model": Linear(), "data": PAIR, "attacks": STEP, "folder": tmp_path}
    rows = evaluate(**work).rows
    with pytest.raises(InputError, match=f"different work .other {cause}"):
        evaluate(**work | other)
    assert read_results(tmp_path) == rows


def test_the_command_and_evaluate_refuse_each_others_folders(tmp_path, checked, capsys):
    evaluate(Linear(), PAIR, attacks=STEP, folder=tmp_path / "out")
    with pytest.raises(SystemExit):
        command(tmp_path, "attack=fgsm")
    assert "different work" in capsys.readouterr().err
    (tmp_path / "out").rename(tmp_path / "python")
    command(tmp_path, "attack=fgsm")
    with pytest.raises(InputError, match="different work"):
        evaluate(Linear(), PAIR, attacks=STEP, folder=tmp_path / "out")


def test_neither_door_hands_back_the_results_of_an_earlier_revision(tmp_path, checked, capsys, monkeypatch):
    evaluate(Linear(), PAIR, attacks=STEP, folder=tmp_path / "python")
    rows = command(tmp_path, "attack=fgsm")
    with pytest.raises(SystemExit):
        command(tmp_path, "attack=fgsm attack.eps=0.5")
    assert "fgsm.eps was 0.03" in capsys.readouterr().err
    monkeypatch.setitem(REVISIONS, "fgsm", STEP.describe()["revision"] + 1)
    with pytest.raises(InputError, match="earlier revision"):
        evaluate(Linear(), PAIR, attacks=STEP, folder=tmp_path / "python")
    with pytest.raises(SystemExit):
        command(tmp_path, "attack=fgsm")
    assert "earlier revision" in capsys.readouterr().err
    assert read_results(tmp_path / "out") == rows and "OUTDATED" in as_text(rows)


def test_saving_writes_a_whole_folder_and_never_over_other_work(tmp_path, checked, monkeypatch):
    found, other = (evaluate(Linear(), PAIR, attacks=FGSM(eps)) for eps in (0.01, 0.02))
    found.save(tmp_path / "a")
    with pytest.raises(InputError, match="other work"):
        other.save(tmp_path / "a")
    monkeypatch.setattr(publishing, "write_report", WRITE_REPORT)
    found.save(tmp_path / "a")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    np.testing.assert_equal(figures(read_results(moved)), figures(found.rows))
    assert "Linear" in (moved / "report.html").read_text()


def test_swapped_classes_get_a_warning_about_label_order(checked, recwarn):
    evaluate(Linear(), PAIR, attacks=STEP)
    assert not recwarn
    with pytest.warns(UserWarning, match="class 1, 2.*label order"):
        evaluate(Linear(), (IMAGES[DISTANCES > 0], -LABELS[DISTANCES > 0] % 3), attacks=STEP)


def test_only_long_work_shows_a_bar(checked, monkeypatch, capsys):
    with bar.progress_bar(10) as advance:
        advance("pgd", 5)
    assert not capsys.readouterr().err
    monkeypatch.setattr(bar, "DELAY", 0.01)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(
        evaluator, "checksums", lambda images, real=evaluator.checksums: time.sleep(0.12) or real(images)
    )
    evaluate(Linear(), PAIR, attacks=STEP, chunk=31)
    assert "fgsm  51%" in capsys.readouterr().err


def test_off_the_cpu_the_next_chunk_is_read_during_the_attack():
    second = threading.Event()

    def read():
        yield 1
        second.set()
        yield 2
        raise InputError("damaged")

    ahead = chunks.read_ahead(read(), torch.device("cuda"))
    assert next(ahead) == 1 and second.wait(10) and next(ahead) == 2
    with pytest.raises(InputError, match="damaged"):
        next(ahead)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"attacks": None}, "threats="),
        ({"attacks": ["pgd"]}, "not an attack"),
        ({"threats": "linf"}, "map norms"),
        ({"threats": {"linf": []}}, "empty"),
        ({"threats": {"l7": 1}}, "unknown"),
        ({"threats": {"linf": -1}}, "eps=-1"),
        ({"data": IMAGES}, "pair"),
        ({"data": iter([PAIR])}, "DataLoader"),
        ({"data": (IMAGES, LABELS[:3])}, "3 labels"),
        ({"data": (IMAGES[:0], LABELS[:0])}, "no images"),
        ({"data": (IMAGES[:, 0], LABELS)}, "(N, C, H, W)"),
        ({"data": (IMAGES * 8 - 4, LABELS)}, "[0, 1]"),
        ({"data": ((IMAGES * 255).byte(), LABELS)}, "255"),
        ({"data": (IMAGES, LABELS + 0.5)}, "whole"),
        ({"data": (IMAGES, LABELS + 1)}, "label 3"),
        ({"data": TensorDataset(IMAGES)}, "(images, labels)"),
        ({"data": [(Path(), 0)]}, "ToTensor"),
        ({"model": "resnet"}, "function"),
        ({"samples": 0}, "samples=0"),
        ({"targets": 3}, "targets=3"),
        ({"targets": LABELS}, "targets"),
        ({"targets": "data"}, "target column"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"folder": __file__}, "Cannot write"),
    ],
)
def test_bad_input_gets_one_line(bad, cause):
    with pytest.raises(InputError) as refusal:
        evaluate(**{"model": Linear(), "data": PAIR, "attacks": STEP} | bad)
    assert cause in str(refusal.value) and "\n" not in str(refusal.value)


def test_evaluate_imports_neither_lightning_nor_hydra_and_the_package_no_torch():
    code = """import sys, tracenorm
assert "torch" not in sys.modules and "evaluate" in dir(tracenorm)
from torch import nn, rand, zeros
found = tracenorm.evaluate(nn.Flatten(), (rand(2, 1, 2, 2), zeros(2)), attacks=tracenorm.FGSM(0.1))
print(found)
assert not {"pytorch_lightning", "lightning", "hydra", "omegaconf"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
