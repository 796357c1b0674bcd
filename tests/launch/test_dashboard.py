import pytest


def test_workspace_has_a_panel_for_each_metric_group():
    pytest.importorskip("wandb_workspaces")
    from studyhall.launch.dashboard import build_workspace

    panels = {section.name: len(section.panels) for section in build_workspace("team", "project").sections}
    assert panels == {"Training": 5, "Exam": 1, "Retention": 3}
