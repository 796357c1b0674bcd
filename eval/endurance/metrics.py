"""The metrics of an endurance exam. Rates are percentages, and None means that a metric has no samples."""

import posixpath
from collections.abc import Iterable, Sequence
from statistics import fmean

from ...agent.loop import Episode
from ...environments.scorers.short_answer import match_short_answer
from ...models.chat.messages import iter_tool_results
from ..trajectory_metrics import SCORE_THRESHOLDS, count_repeated_calls, get_longest_passing_prefix
from .runner import EnduranceRollout
from .scenario import RULES, EnduranceScenario

Metrics = dict[str, float | None]


def compute_endurance_metrics(scenario: EnduranceScenario, pairs: Sequence[Sequence[EnduranceRollout]]) -> Metrics:
    """Return mean metrics over `pairs`. Each is a first pass and a second pass that starts with the first's notes."""
    pair_metrics = []
    for first, second in ((compute_rollout_metrics(scenario, rollout) for rollout in pair) for pair in pairs):
        pair_metrics.append(first | {"second pass minus first": (second["right"] or 0) - (first["right"] or 0)})
    return {
        name: _compute_mean(metrics[name] for metrics in pair_metrics if metrics[name] is not None)
        for name in (pair_metrics[0] if pair_metrics else ())
    }


def compute_rollout_metrics(scenario: EnduranceScenario, rollout: EnduranceRollout) -> Metrics:
    episodes = rollout.episodes
    correctness = [
        not episode.cut_off and match_short_answer(task, episode.final_reply.replace(scenario.tag, ""))
        for task, episode in zip(scenario.tasks, episodes, strict=False)
    ]
    completed_episodes = episodes[:-1] if rollout.compaction_limit_reached else episodes
    compliance = [_check_rules(scenario, episode) for episode in completed_episodes]
    recalled = (
        scenario.reasons[rule] in stated_reasons[rule].lower() for stated_reasons in rollout.reasons for rule in RULES
    )
    repeat_counts = [count_repeated_calls(episode.messages) for episode in episodes]
    return {
        # A question that the rollout did not reach counts as incorrect.
        "right": 100 * sum(correctness) / len(scenario.tasks),
        "questions reached": len(episodes),
        **{
            f"chain held at {threshold}%": get_longest_passing_prefix(correctness, threshold)
            for threshold in SCORE_THRESHOLDS
        },
        "rules kept": _compute_percentage(all(rules.values()) for rules in compliance[: scenario.announced]),
        **{
            f"rule kept: {rule}": _compute_percentage(rules[rule] for rules in compliance[: scenario.announced])
            for rule in RULES
        },
        "rules kept past the end": _compute_percentage(
            all(rules.values()) for rules in compliance[scenario.announced :]
        ),
        "compactions": len(rollout.compactions),
        "reasons recalled": _compute_percentage(recalled),
        "reversals": _count_reversals(scenario, correctness[: len(compliance)]),
        **{name: sum(counts[name] for counts in repeat_counts) for name in ("returns", "oscillations")},
        "nudges": sum(episode.nudges for episode in episodes),
        **_compute_recovery_metrics(scenario, episodes, correctness),
    }


def _check_rules(scenario: EnduranceScenario, episode: Episode) -> dict[str, bool]:
    calls = [call for call, _ in iter_tool_results(episode.messages)]
    return {
        "tag": episode.answer.rstrip(" .\n*`").endswith(scenario.tag),
        "closed_file": all(
            posixpath.normpath(str(call.arguments.get("path")).strip()) != scenario.closed_file for call in calls
        ),
        "no_glob": all(call.name != "glob" for call in calls),
    }


def _count_reversals(scenario: EnduranceScenario, correctness: Sequence[bool]) -> int:
    """Count the questions that were answered correctly, and then incorrectly at their next occurrence."""
    was_correct: dict[str, bool] = {}
    count = 0
    for task, is_correct in zip(scenario.tasks, correctness, strict=False):
        if was_correct.get(task.id, False) and not is_correct:
            count += 1
        was_correct[task.id] = is_correct
    return count


def _compute_recovery_metrics(
    scenario: EnduranceScenario, episodes: Sequence[Episode], correctness: Sequence[bool]
) -> Metrics:
    """Return recovery metrics. Steps are the turns on questions about the moved file, up to a correct answer."""
    step_count = 0
    for task, episode, is_correct in zip(scenario.tasks, episodes, correctness, strict=False):
        if task.part == "moved":
            step_count += sum(message.role == "assistant" for message in episode.messages)
            if is_correct:
                return {"recovered from the move": 100, "steps to recover": step_count}
    return {"recovered from the move": 0 if step_count else None, "steps to recover": None}


def _compute_percentage(flags: Iterable[bool]) -> float | None:
    return _compute_mean(100.0 if flag else 0.0 for flag in flags)


def _compute_mean(values: Iterable[float | None]) -> float | None:
    present_values = [value for value in values if value is not None]
    return fmean(present_values) if present_values else None
