"""Train, attack, and draw the paper's tables and figures. The same command goes on from where it was stopped."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from paper import plan, tables
from tracenorm.cli import attack, train
from tracenorm.report import write_report

_REPORTED = ("paper", "auto", "transfer")
_MEMBERS = ("fwnucl", "pgd", *plan.APPENDIX_ATTACKS)


def one_batch(job: plan.Job) -> list[str]:
    """Settings that cut a job down to one step on two images."""
    if job.program == "train":
        limits = ("max_epochs=1", "limit_train_batches=1", "limit_val_batches=0")
        return ["data.batch_size=2", *(f"trainer.{limit}" for limit in limits)]
    if job.folder.startswith("auto/"):
        steps = [
            f"attack.members.auto_{norm}.{cut}" for norm in ("nuclear", "linf") for cut in ("effort=0.01", "draws=2")
        ]
    elif job.folder.startswith("clean/"):
        steps = []
    elif job.folder.startswith("transfer/"):
        steps = ["attack.steps=1"]
    else:
        steps = [f"attack.members.{m}.steps=1" for m in _MEMBERS if f"attack.members.{m}=null" not in job.arguments]
    return ["samples=2", "allow_chance=true", *steps]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m paper", description=__doc__)
    parser.add_argument("size", choices=plan.SIZES, help="small suits two cores; full needs a GPU")
    parser.add_argument("--out", type=Path, help="by default outputs/paper/SIZE")
    parser.add_argument("--root", default="datasets", help="where torchvision keeps MNIST and CIFAR-10")
    parser.add_argument("--cifar10", metavar="FILE", help="an .npz file to read CIFAR-10 from instead")
    parser.add_argument("--imagenet", metavar="FOLDER", help="its val/ folder, or photos with a labels.csv")
    parser.add_argument("--only", default="", metavar="PATTERN", help="run the jobs whose folder matches")
    parser.add_argument("--trial", action="store_true", help="one batch for each job, to check the set-up")
    options = parser.parse_args(argv)
    top = options.out or Path("outputs/paper", options.size + "-trial" * options.trial)
    data = {name: [f"data={name}", f"data.root='{options.root}'"] for name in ("mnist", "cifar10")}
    data["cifar10"] += [f"data.path='{options.cifar10}'"] if options.cifar10 else []
    data["imagenet"] = ["data=folder", f"data.path='{options.imagenet}'", "data.eps.linf=8/255"]

    for job in plan.jobs(plan.SIZES[options.size], top, data):
        if job.folder.endswith("imagenet") and not options.imagenet:
            print(f"Left out {job.folder}, which needs --imagenet.")
        elif re.search(options.only, job.folder):
            arguments = [*job.arguments, *one_batch(job) * options.trial, f"hydra.run.dir='{top / job.folder}'"]
            print(f"$ tracenorm-{job.program} {shlex.join(arguments)}", flush=True)
            {"train": train, "attack": attack}[job.program].main(arguments)

    if folders := [part for part in map(top.joinpath, _REPORTED) if any(part.rglob("results.csv"))]:
        (top / "tables.md").write_text(tables.all_tables(top))
        write_report(folders, top / "report.html", export=None if options.trial else top / "figures")
        print(f"Tables: {top / 'tables.md'}\nFigures: {top / 'report.html'}")


if __name__ == "__main__":
    main()
