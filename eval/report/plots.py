"""The report's plots, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from ..results_schema import Interval, Results

# Gray for the reference arm, then the colorblind-safe Okabe-Ito palette, then two additional colors.
COLORS = ("#6b7280", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c510a", "#7b3294")
MARKERS = "osD^vP<>X"


class PlotPoint[X](NamedTuple):
    x: X
    y: float
    interval: Interval


def plot_frontier(results: Results) -> bytes:
    y_label = f"Score ({results.settings.grading})" if results.judge else "Score"
    figure, axes = _create_axes("Generated tokens per question", y_label)
    anchor = results.settings.anchor_tokens
    markers = dict(zip(results.settings.budgets, cycle(MARKERS)))
    arms = {
        f"{_escape_label(name)} ({arm.expertise:.1f})": {
            budget: PlotPoint(max(point.generated_tokens or 0, 1), point.accuracy, point.interval)
            for budget, point in arm.points.items()
            if point.accuracy is not None
        }
        for name, arm in results.arms.items()
        if arm.expertise is not None
    }
    costs = [anchor, *(point.x for points in arms.values() for point in points.values())]
    x_max = max(costs) * 1.6
    for (label, points), color in zip(arms.items(), cycle(COLORS)):
        sorted_points = sorted(points.values(), key=lambda point: point.x)
        best_scores = list(accumulate((point.y for point in sorted_points), max))
        tokens = [point.x for point in sorted_points]
        axes.step([*tokens, x_max], [*best_scores, best_scores[-1]], where="post", color=color, label=label)
        for budget, point in points.items():
            axes.plot(point.x, point.y, markers[budget], color=color, clip_on=False)
            if point.interval:
                axes.vlines(point.x, *point.interval, color=color, alpha=0.5, linewidth=1.2)
    for budget, marker in markers.items():
        axes.plot([], [], marker, color="black", fillstyle="none", label=budget)
    axes.axvline(anchor, color="#9ca3af", linestyle=":", linewidth=1, label="anchor")
    _set_log_x_axis(axes)
    axes.set(xlim=(min(costs) / 1.4, x_max), ylim=(0, None if arms else 100))
    return _render_png(figure, "Arm (expertise)")


def plot_study_compute(results: Results) -> bytes | None:
    points_by_method: dict[str, list[PlotPoint[float]]] = {}
    for arm in results.arms.values():
        if arm.expertise is not None and arm.study_flops is not None:
            points_by_method.setdefault(arm.method, []).append(PlotPoint(arm.study_flops, arm.expertise, arm.interval))
    flops = [point.x for points in points_by_method.values() for point in points if point.x]
    if not flops:
        return None
    figure, axes = _create_axes("Study compute (FLOP)", "Expertise", height=3.2)
    for (method, points), color in zip(points_by_method.items(), cycle(COLORS)):
        for point in points:
            if not point.x:
                axes.axhline(point.y, color=color, linestyle="--", label=f"{_escape_label(method)} (no compute)")
        if trained_points := sorted((point for point in points if point.x), key=lambda point: point.x):
            _plot_line(axes, trained_points, color, method)
    _set_log_x_axis(axes)
    axes.set(xlim=(min(flops) / 3, max(flops) * 3))
    return _render_png(figure)


def plot_training(stage: str, rows: Sequence[Mapping[str, float]]) -> bytes:
    is_rl = "reward" in rows[0]
    metric_prefixes = ("reward", "right_share") if is_rl else "loss/"
    label = "Mean over episodes" if is_rl else "Reverse KL per token" if "kl" in rows[0] else "Loss per token"
    figure, axes = _create_axes("Step", label, height=2.8)
    for key, color in zip(
        sorted({key for row in rows for key in row if key.startswith(metric_prefixes)}), cycle(COLORS[1:])
    ):
        points = [(row["step"], row[key]) for row in rows if key in row]
        axes.plot(
            *zip(*points, strict=True),
            ".-" if len(rows) < 30 else "-",
            color=color,
            linewidth=1,
            label=key.removeprefix("loss/"),
        )
    axes.set_ylim(bottom=0)
    return _render_png(figure, _escape_label(stage))


def plot_sweep(key: str, lines: Mapping[str, Sequence[PlotPoint[str]]], base_expertise: float | None) -> bytes:
    """Plot expertise against the values of `key`, with one line per combination of the other swept keys."""
    figure, axes = _create_axes(key, "Expertise", height=3.6)
    values = list(dict.fromkeys(point.x for line in lines.values() for point in line))
    for line_index, ((label, line), color) in enumerate(zip(lines.items(), cycle(COLORS[1:]))):
        # A small horizontal offset keeps the error bars of different lines from overlapping.
        offset = 0.03 * (line_index - (len(lines) - 1) / 2)
        _plot_line(axes, [PlotPoint(values.index(x) + offset, y, interval) for x, y, interval in line], color, label)
    if base_expertise is not None:
        axes.axhline(base_expertise, color=COLORS[0], linestyle="--", label="base")
    axes.set_xticks(range(len(values)), [_escape_label(value) for value in values])
    return _render_png(figure)


def _plot_line(axes: Axes, points: Sequence[PlotPoint[float]], color: str, label: str) -> None:
    x_values, y_values = [point.x for point in points], [point.y for point in points]
    axes.plot(x_values, y_values, "o-", color=color, label=_escape_label(label))
    for point in points:
        if point.interval:
            axes.vlines(point.x, *point.interval, color=color, alpha=0.5)


def _create_axes(x_label: str, y_label: str, height: float = 4.2) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, height), layout="constrained")
    axes = figure.add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e5e7eb")
    return figure, axes


def _set_log_x_axis(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=12))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _render_png(figure: Figure, legend_title: str | None = None) -> bytes:
    figure.legend(loc="outside right upper", frameon=False, title=legend_title, alignment="left")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return image.getvalue()


def _escape_label(text: str) -> str:
    """Escape `text` for matplotlib, which parses `$` as math and omits a legend label that starts with `_`."""
    return text.replace("$", r"\$").lstrip("_")
