"""Formats the comparisons between arms and their caveats as sentences, for the console and the report."""

from collections.abc import Mapping

from .results_schema import ArmResults, Comparison, Results
from .statistics import MIN_QUESTIONS


def format_verdicts(arms: Mapping[str, ArmResults], reference: str) -> list[str]:
    """Return one sentence for each arm against `reference`, then one for each trained arm against each placebo."""
    names = sorted(arms, key=lambda name: not arms[name].is_treatment)
    verdicts = [_format_verdict(name, arms[name], reference) for name in names if name != reference or len(arms) == 1]
    return verdicts + [
        _format_comparison(name, placebo, comparison)
        for name, arm in arms.items()
        for placebo, comparison in arm.versus_placebo.items()
        if placebo != reference
    ]


def list_caveats(results: Results) -> list[str]:
    """Return the stored caveats of `results`, and those that follow from its other fields."""
    caveats = list(results.caveats)
    if results.is_exam_generated:
        caveats.append(
            "The exam is only studyhall's own: it was generated from the corpus, like the training data. "
            "A gain on it may not transfer to real questions. Set eval.exam to an exam that others wrote."
        )
    for name, arm in results.arms.items():
        tool_calls = [point.tool_calls for budget, point in arm.points.items() if budget != "direct"]
        if arm.is_control and arm.method == "base" and set(tool_calls) == {0}:
            caveats.append(
                f"{name} made no tool call at any budget. A gain over it may come from using tools at all, "
                "and not from knowledge of the corpus. The rag and placebo arms control for that."
            )
    return caveats


def _format_verdict(name: str, arm: ArmResults, reference: str) -> str:
    if arm.expertise is None:
        return f"No verdict on {name}: {arm.problem or 'its answers have no grades'}."
    if arm.versus_reference is None:
        return f"{name} has an expertise of {arm.expertise:.1f}, and no graded arm to be compared with."
    return _format_comparison(name, reference, arm.versus_reference)


def _format_comparison(name: str, reference: str, comparison: Comparison) -> str:
    preposition = "from" if comparison.verdict == "not distinguishable" else "than"
    interval_text = (
        "95% interval {:+.1f} to {:+.1f}".format(*comparison.interval)
        if comparison.interval
        else f"an interval needs {MIN_QUESTIONS}"
    )
    difference_text = f"{comparison.difference:+.1f} on {comparison.question_count} questions"
    return f"{name} is {comparison.verdict} {preposition} {reference}: expertise {difference_text} ({interval_text})."
