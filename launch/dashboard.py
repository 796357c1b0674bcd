"""Creates a W&B workspace for studyhall's runs: python -m studyhall.launch.dashboard ENTITY PROJECT"""

import importlib
import sys
from typing import Protocol

# Each panel is a title, its x axis, and a pattern for the names of its metrics.
SECTIONS = {
    "Training": [
        ("Loss by source", "step", "^loss/"),
        ("Reverse KL", "step", "^kl$"),
        ("Reward", "step", "^(reward|right_share)$"),
        ("Truncated rollouts", "step", "^clipped_share$"),
        ("Tokens per second", "step", "^tokens_per_second$"),
    ],
    "Exam": [("Frontier", "generated_tokens", "^frontier/")],
}
RETENTION_METRICS = ("retention/kl", "retention/answer_tokens", "retention/mbpp_pass_at_1")


class Workspace(Protocol):
    """The members of a `wandb_workspaces` workspace that this module uses. That package is optional."""

    @property
    def url(self) -> str: ...

    def save(self) -> "Workspace": ...


def build_workspace(entity: str, project: str) -> Workspace:
    workspaces = importlib.import_module("wandb_workspaces.workspaces")
    panels = importlib.import_module("wandb_workspaces.reports.v2")
    sections = {
        name: [
            panels.LinePlot(title=title, x=x, metric_regex=metrics, log_x=x != "step") for title, x, metrics in plots
        ]
        for name, plots in SECTIONS.items()
    }
    sections["Retention"] = [panels.BarPlot(title=metric, metrics=[metric]) for metric in RETENTION_METRICS]
    return workspaces.Workspace(
        name="studyhall",
        entity=entity,
        project=project,
        sections=[workspaces.Section(name=name, panels=plots, is_open=True) for name, plots in sections.items()],
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        print(build_workspace(*sys.argv[1:]).save().url)
    except ImportError:
        sys.exit("Error: the dashboard needs studyhall[dashboard].")
