"""tracenorm-dashboard: a ready W&B workspace for the runs that logger=wandb makes."""

import argparse
from typing import Any

from tracenorm.cli.failures import one_line_errors
from tracenorm.cli.loggers import STEP
from tracenorm.errors import InputError


def workspace(entity: str, project: str) -> Any:
    """The dashboard, built without contacting W&B."""
    try:
        import wandb_workspaces.reports.v2 as panels
        from wandb_workspaces import workspaces
    except ImportError:
        raise InputError("The dashboard needs wandb-workspaces; run: pip install wandb-workspaces.") from None

    def against_radius(norm: str) -> Any:
        return panels.CustomChart(
            query={"id": None, "name": None, "summaryTable": {"tableKey": f"radius/{norm}_table"}},
            chart_name="wandb/lineseries/v0",
            chart_fields={field: field for field in ("step", "lineKey", "lineVal")},
            chart_strings={"title": f"Robust accuracy, {norm}", "xname": "radius"},
        )

    sections = {
        "Answer": [panels.MediaBrowser(media_keys=["answer"]), panels.WeavePanelSummaryTable(table_name="summary")],
        "Results": [
            panels.WeavePanelSummaryTable(table_name="results"),
            panels.BarPlot(title="Clean and lowest worst-case accuracy", metrics=["clean_accuracy", "robust_accuracy"]),
        ],
        "Accuracy against radius": [against_radius(norm) for norm in ("nuclear", "linf", "l2")],
        "Examples": [panels.MediaBrowser(media_keys=["examples"])],
        "Training": [
            panels.LinePlot(title=key, x=STEP, y=[key]) for key in ("train/loss", "val/accuracy", "val/robust_accuracy")
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="tracenorm",
        sections=[workspaces.Section(name=name, panels=each, is_open=True) for name, each in sections.items()],
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Save tracenorm's dashboard as a view of a W&B project.")
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("project", nargs="?", default="tracenorm")
    arguments = parser.parse_args(argv)
    with one_line_errors():
        view = workspace(arguments.entity, arguments.project)
        import wandb

        if not wandb.login(prompt=False, verify=False):
            raise InputError("The dashboard is saved to a W&B account; run `wandb login` first.")
        try:
            print(view.save().url)
        except wandb.Error as error:
            raise InputError(f"W&B did not save the dashboard ({error}); check the entity and project.") from None
