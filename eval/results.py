"""Aggregates graded episodes into the metrics of results.json."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import numpy as np

from ..environments.task import Task
from ..recipes.schema import EvalConfig
from .frontier import compute_intelligence, expertise
from .results_schema import ArmMetadata, ArmResults, BudgetResults, ExamSettings, ExamSummary, ExpertiseResults
from .runner import EpisodeRecord
from .statistics import ScoreMatrix, compare_accuracy, compare_arms, compute_expertise_interval, compute_mean_interval
from .trajectory_metrics import SCORE_THRESHOLDS, compute_tokens_to_score
from .verdicts import format_verdicts

ANCHOR_FACTORS = (1 / 3, 1, 3)

type RecordsByBudget = Mapping[str, Sequence[EpisodeRecord]]


def summarize_episodes(
    records: Sequence[EpisodeRecord], exam: Sequence[Task], arms: Mapping[str, ArmMetadata], config: EvalConfig
) -> ExamSummary:
    """Return the metrics of each of `arms`, and their paired comparisons."""
    records_by_arm = {name: {budget: list[EpisodeRecord]() for budget in config.budgets} for name in arms}
    for record in records:
        records_by_arm[record.arm][record.budget].append(record)
    matrices = {name: _build_score_matrix(records_by_arm[name], exam, config.grading) for name in arms}
    summaries = {
        name: _summarize_arm(metadata, records_by_arm[name], matrices[name], exam, config)
        for name, metadata in arms.items()
    }
    reference = _select_reference(summaries)
    for name, arm in summaries.items():
        if name != reference:
            arm.versus_reference = compare_arms(matrices[name], matrices[reference], config.anchor_tokens)
        if arm.is_treatment:
            _add_control_comparisons(name, summaries, matrices)
            arm.versus_placebo = {
                other: comparison
                for other in arms
                if arms[other].is_placebo
                and (comparison := compare_arms(matrices[name], matrices[other], config.anchor_tokens))
            }
    return ExamSummary(
        verdicts=format_verdicts(summaries, reference),
        reference=reference,
        question_count=len(exam),
        settings=ExamSettings.model_validate(config, from_attributes=True),
        arms=summaries,
        intelligence=_compute_intelligence_by_method(summaries, config.anchor_flops),
    )


def compute_expertise_by_arm(
    records: Sequence[EpisodeRecord], exam: Sequence[Task], config: EvalConfig
) -> dict[str, float]:
    """Return the expertise of each arm in `records` that has a grade at every budget."""
    summary = summarize_episodes(records, exam, {record.arm: ArmMetadata() for record in records}, config)
    return {name: arm.expertise for name, arm in summary.arms.items() if arm.expertise is not None}


def _select_reference(arms: Mapping[str, ArmResults]) -> str:
    """Return the better of `base` and `rag` in expertise if there is a `rag` arm, and otherwise the first arm."""
    baselines = {
        name: arm.expertise
        for name, arm in arms.items()
        if arm.is_control and arm.method in ("base", "rag") and arm.expertise is not None
    }
    has_rag = any(arms[name].method == "rag" for name in baselines)
    return max(baselines, key=lambda name: baselines[name]) if has_rag else next(iter(arms))


def _add_control_comparisons(name: str, arms: Mapping[str, ArmResults], matrices: Mapping[str, ScoreMatrix]) -> None:
    for column, point in enumerate(arms[name].points.values()):
        point.versus_controls = {
            control: comparison
            for control, arm in arms.items()
            if arm.is_control
            and (comparison := compare_accuracy(matrices[name].scores[:, column], matrices[control].scores[:, column]))
        }


def _build_score_matrix(records_by_budget: RecordsByBudget, exam: Sequence[Task], grading: str) -> ScoreMatrix:
    rows = {task.id: row for row, task in enumerate(exam)}
    sums = np.zeros((3, len(exam), len(records_by_budget)))
    for column, records in enumerate(records_by_budget.values()):
        for record in filter(lambda record: record.scores, records):
            sums[:, rows[record.task], column] += (record.scores[grading], record.episode.generated_tokens, 1)
    with np.errstate(invalid="ignore"):
        return ScoreMatrix(sums[0] / sums[2], sums[1] / sums[2])


def _summarize_arm(
    metadata: ArmMetadata,
    records_by_budget: RecordsByBudget,
    matrix: ScoreMatrix,
    exam: Sequence[Task],
    config: EvalConfig,
) -> ArmResults:
    """Return the results of one arm, without its comparisons to other arms."""
    points = {
        budget: _summarize_budget(records, matrix.scores[:, column], exam, config)
        for column, (budget, records) in enumerate(records_by_budget.items())
    }
    arm_records = [record for records in records_by_budget.values() for record in records]
    search_hits = [record.found_symbol for record in arm_records if record.found_symbol is not None]
    return ArmResults(
        **metadata.model_dump(include=set(ArmMetadata.model_fields)),
        **dict(_summarize_expertise(points, matrix, config)),
        points=points,
        versus_reference=None,
        versus_placebo={},
        tokens_to_reach={
            str(threshold): _compute_min_token_limit(records_by_budget, threshold, config.grading)
            for threshold in SCORE_THRESHOLDS
        },
        outcomes=dict(Counter(record.outcome for record in arm_records)),
        search_count=len(search_hits),
        first_search_hits=100 * fmean(search_hits) if search_hits else None,
    )


def _summarize_budget(
    records: Sequence[EpisodeRecord], scores: np.ndarray, exam: Sequence[Task], config: EvalConfig
) -> BudgetResults:
    graded_records = [record for record in records if record.scores]
    cost_records = graded_records or records
    return BudgetResults(
        accuracy=_compute_mean(scores),
        interval=compute_mean_interval(scores),
        lenient=_average_by_question(graded_records, lambda record: record.scores["lenient"]),
        strict=_average_by_question(graded_records, lambda record: record.scores["strict"]),
        generated_tokens=_average_by_question(cost_records, lambda record: record.episode.generated_tokens),
        prompt_tokens=_average_by_question(cost_records, lambda record: record.episode.prompt_tokens),
        tool_calls=_average_by_question(cost_records, lambda record: record.episode.tool_calls),
        harness_messages=_average_by_question(cost_records, lambda record: record.episode.nudges),
        seconds=_average_by_question(cost_records, lambda record: record.episode.seconds),
        parts=_compute_group_means(scores, [task.part for task in exam]),
        kinds=_compute_group_means(scores, [task.kind for task in exam]),
        metrics={
            name: _average_by_question(records, lambda record, name=name: record.metrics.get(name))
            for name in sorted({name for record in records for name in record.metrics})
        },
        missing_count=len(exam) * config.rollouts - len(records),
        ungraded_count=len(records) - len(graded_records),
    )


def _compute_min_token_limit(records_by_budget: RecordsByBudget, threshold: int, grading: str) -> int | None:
    """Return the minimum over budgets of the episode token limit at which the score reaches `threshold`."""
    token_limits = (
        compute_tokens_to_score(
            [record.episode.generated_tokens for record in records if record.scores],
            [record.scores[grading] for record in records if record.scores],
            threshold,
        )
        for records in records_by_budget.values()
    )
    return min((limit for limit in token_limits if limit is not None), default=None)


def _summarize_expertise(
    points: Mapping[str, BudgetResults], matrix: ScoreMatrix, config: EvalConfig
) -> ExpertiseResults:
    accuracies = {budget: point.accuracy for budget, point in points.items() if point.accuracy is not None}
    if len(accuracies) < len(points):
        return ExpertiseResults()
    anchor, weights = config.anchor_tokens, config.budget_weights
    pairs = [(point.generated_tokens or 0, accuracies[budget]) for budget, point in points.items()]
    total_token_pairs = [
        (generated_tokens + (point.prompt_tokens or 0), accuracy)
        for (generated_tokens, accuracy), point in zip(pairs, points.values(), strict=True)
    ]
    return ExpertiseResults(
        expertise=expertise(pairs, anchor),
        interval=compute_expertise_interval(matrix, anchor),
        by_anchor={f"{anchor * factor:g}": expertise(pairs, anchor * factor) for factor in ANCHOR_FACTORS},
        with_prompt_tokens=expertise(total_token_pairs, anchor),
        weighted=fmean([accuracies[budget] for budget in weights], list(weights.values())) if weights else None,
    )


def _compute_intelligence_by_method(arms: Mapping[str, ArmResults], anchor_flops: float) -> dict[str, float]:
    """Return the intelligence of each method, over its runs and checkpoints and the base model at zero FLOPs."""
    points_by_method = defaultdict(list)
    for arm in arms.values():
        if arm.expertise is not None and arm.study_flops is not None:
            points_by_method[arm.method].append((arm.study_flops, arm.expertise))
    return {
        method: compute_intelligence(points + points_by_method.get("base", []), anchor_flops)
        for method, points in points_by_method.items()
    }


def _compute_mean(scores: np.ndarray) -> float | None:
    return None if np.isnan(scores).all() else float(np.nanmean(scores))


def _compute_group_means(scores: np.ndarray, labels: Sequence[str]) -> dict[str, float | None]:
    """Return the mean of `scores` for each non-empty label. `labels` has one entry per score."""
    label_array = np.array(labels)
    return {label: _compute_mean(scores[label_array == label]) for label in dict.fromkeys(labels) if label}


def _average_by_question(
    records: Sequence[EpisodeRecord], get_metric: Callable[[EpisodeRecord], float | None]
) -> float | None:
    """Return the mean over questions of the mean of `get_metric` over each question's rollouts. None is skipped."""
    values_by_task = defaultdict(list)
    for record in records:
        if (value := get_metric(record)) is not None:
            values_by_task[record.task].append(value)
    return fmean(map(fmean, values_by_task.values())) if values_by_task else None
