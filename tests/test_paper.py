"""experiment=paper, and the script that draws the paper's tables."""

import pytest
from made_up_results import row

from paper import __main__ as script
from paper import plan, tables
from tracenorm.cli import attack
from tracenorm.results import read_results, write_results


def test_the_experiment_gives_the_papers_table_6(shared, unpacked, tmp_path):
    model = ["model=smallcnn", f"checkpoint={shared / 'weights/mnist-smallcnn-trades.pt'}"]
    data = ["data=mnist", f"data.root={unpacked}", "samples=100"]
    attack.main(["experiment=paper", "attack=fwnucl", *model, *data, f"hydra.run.dir={tmp_path}"])
    assert {row.eps: row.mean_l2 for row in read_results(tmp_path)} == {
        1: pytest.approx(0.45, abs=0.1),
        3: pytest.approx(1.00, abs=0.15),
    }


@pytest.mark.parametrize("size", ["small", pytest.param("full", marks=pytest.mark.slow)])
def test_every_job_composes(size, tmp_path):
    from hydra import compose, initialize_config_module

    data = {"mnist": ["data=mnist"], "cifar10": ["data=cifar10"], "imagenet": ["data=imagenet"]}
    jobs = list(plan.jobs(plan.SIZES[size], tmp_path, data))
    assert len({job.folder for job in jobs}) == len(jobs)
    with initialize_config_module("tracenorm.conf", version_base="1.3"):
        for job in jobs:
            config = compose(job.program, [*job.arguments, *script.one_batch(job)])
            if size == "full" and job.program == "train":
                assert config.data.epochs >= 50, "the paper's recipe is missing"


def test_each_cell_sets_the_papers_figure_beside_ours(tmp_path):
    name, nuclear = "mnist-lenet-madry", {"norm": "nuclear", "eps": 3.0}
    ours, auto = tmp_path / "paper" / name, tmp_path / "auto" / name
    rows = [
        row(ours, "a", "fwnucl", 70, start="random", **nuclear),
        row(ours, "a", "fwnucl", 80, start="zero", **nuclear),
    ]
    write_results(ours, [*rows, row(ours, "a", "pgd", 90, trusted=False)])
    write_results(auto, [row(auto, "a", "auto", 5, **nuclear), row(auto, "a", "auto", 85)])
    write_results(tmp_path / "clean" / name, [row(tmp_path / "clean" / name, "a", "fgsm", 100)])
    text = tables.all_tables(tmp_path)
    assert f"| {name} | 98.38 / 100.00 | 95.26 / - / - | 92.76 / 80.0 / 5.0 | 95.79 / (90.0?) / 85.0 |" in text
    assert f"| {name} | 95.00 / - / - | 85.37 / 70.0 / 5.0 |" in text


@pytest.mark.slow
def test_the_full_size_runs_for_one_batch_per_job(unpacked, tmp_path):
    data = ["--root", str(unpacked), "--cifar10", str(unpacked / "cifar10.npz")]
    script.main(["full", "--trial", "--out", str(tmp_path), *data])
    line = next(line for line in (tmp_path / "tables.md").read_text().splitlines() if "cifar10-resnet50-menet" in line)
    assert "92.09 / -" not in line
