"""tracenorm-train: train a model under a defence, and write its checkpoints."""

from omegaconf import DictConfig

from tracenorm.cli.jobs.job import Job
from tracenorm.cli.program import run
from tracenorm.cli.startup import importing
from tracenorm.errors import InputError


def train(cfg: DictConfig, job: Job) -> None:
    if "attack" in cfg:
        raise InputError(
            "attack= could mean two things; train on an attack with defense=madry attack@defense.attack=NAME, "
            "or watch one with attack@monitor.attack=NAME."
        )
    with importing():
        from tracenorm.cli.train_run import fit

    fit(cfg, job)


def main(argv: list[str] | None = None) -> None:
    run("train", train, argv)
