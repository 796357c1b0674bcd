"""The result tables that commands print on completion."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from ..core.console import is_main_process
from ..core.errors import EndpointError, TrainingError
from ..eval.results_schema import Results, read_results
from ..eval.verdicts import list_caveats
from .sweeps import SweepRow


def print_results(run_directory: Path) -> None:
    """Print the results in `run_directory`. Raise EndpointError if episodes or grades are missing, so scripts fail."""
    if not is_main_process():
        return
    results = read_results(run_directory)
    points = [(name, arm, budget, point) for name, arm in results.arms.items() for budget, point in arm.points.items()]
    parts, first_budget = list(points[0][3].parts), points[0][2]
    rows = [
        [
            name if budget == first_budget else "",
            budget,
            *map(_format_number, (point.accuracy, *point.parts.values(), point.generated_tokens)),
            _format_number(arm.expertise) if budget == first_budget else "",
        ]
        for name, arm, budget, point in points
    ]
    _print_table(["arm", "budget", "score", *parts, "tokens", "expertise"], rows)
    if metric_names := results.task_metric_names:
        metric_rows = (
            [name, budget, *(_format_number(point.metrics.get(metric)) for metric in metric_names)]
            for name, _, budget, point in points
        )
        _print_table(["arm", "budget", *metric_names], metric_rows)
    _print_control_comparisons(results)
    print("\n".join([*results.verdicts, *list_caveats(results), f"Report: {run_directory / 'report.html'}"]))
    missing_results = [
        f"{name} {budget}: {point.missing_count} episodes, {point.ungraded_count} grades"
        for name, arm, budget, point in points
        if not arm.problem and point.missing_count + point.ungraded_count
    ]
    missing_results += [
        f"{name}: {arm.endurance_missing} endurance rollouts"
        for name, arm in results.arms.items()
        if arm.endurance_missing
    ]
    if missing_results:
        raise EndpointError(
            "\n".join(
                ["These results are missing and were not scored. Rerun the command to retry them.", *missing_results]
            )
        )


def print_sweep(rows: Sequence[SweepRow]) -> None:
    table_rows = (
        [
            *row["settings"].values(),
            row["state"],
            _format_number(row["expertise"]),
            " to ".join(map(_format_number, row["interval"] or ())),
            _format_number(row["base"]),
        ]
        for row in rows
    )
    _print_table([*rows[0]["settings"], "state", "expertise", "95% interval", "base"], table_rows)
    if failed_cells := [row["cell"] for row in rows if row["state"] == "failed"]:
        raise TrainingError(f"These cells failed: {'; '.join(failed_cells)}. Rerun the command to retry them.")


def _print_control_comparisons(results: Results) -> None:
    rows = [
        [
            name,
            budget,
            control,
            f"{comparison.difference:+.1f}",
            "{:+.1f} to {:+.1f}".format(*comparison.interval) if comparison.interval else "n/a",
            comparison.verdict,
        ]
        for name, arm in results.arms.items()
        for budget, point in arm.points.items()
        for control, comparison in point.versus_controls.items()
    ]
    if rows:
        _print_table(["arm", "budget", "control", "score gain", "95% interval", "verdict"], rows)


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)


def _format_number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}"
