"""tracenorm-attack: attack checkpoints, write a results folder and print its table."""

from omegaconf import DictConfig

from tracenorm.cli.jobs.job import Job
from tracenorm.cli.program import run
from tracenorm.cli.startup import importing
from tracenorm.errors import InputError


def attack(cfg: DictConfig, job: Job) -> None:
    if not cfg.checkpoint and not cfg.get("model"):
        raise InputError(
            "There is nothing to attack; give checkpoint=PATH, or a pretrained model=timm model.name=NAME."
        )
    with importing():
        from tracenorm.cli.attack_run import AttackRun
        from tracenorm.cli.report import print_results

    evaluation = AttackRun(cfg, job)
    job.claim(**evaluation.check())
    if not job.finished:
        evaluation.evaluate()
    if job.is_first and not job.in_sweep:  # A sweep prints one table at its end.
        print_results(job.folder)
        print(f"Report: {job.folder / 'report.html'}")


def main(argv: list[str] | None = None) -> None:
    run("attack", attack, argv)
