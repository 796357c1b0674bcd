import json
import re

import pytest
from support.projects import ROOT, read_jsonl_rows

from studyhall.agent.loop import Episode, build_initial_messages
from studyhall.core.errors import DataError
from studyhall.environments.task import Task
from studyhall.eval.report.html import EvaluationArtifacts, write_report
from studyhall.eval.results import summarize_episodes
from studyhall.eval.results_schema import ArmMetadata, read_results
from studyhall.eval.runner import EpisodeRecord
from studyhall.eval.verdicts import list_caveats
from studyhall.launch.tables import print_results
from studyhall.models.chat.messages import create_assistant_message
from studyhall.recipes.schema import EvalConfig

STORED_RUN = ROOT / "tests/stored_runs/format-1"


def test_stored_results_and_episodes_are_written_back_unchanged(tmp_path):
    EvaluationArtifacts.load_from_directory(STORED_RUN).save_to_directory(tmp_path)
    written_results, stored_results = (
        json.loads((path / "results.json").read_text()) for path in (tmp_path, STORED_RUN)
    )
    assert written_results == stored_results
    written_row, stored_row = (read_jsonl_rows(path / "episodes.jsonl")[0] for path in (tmp_path, STORED_RUN))
    assert written_row.keys() == stored_row.keys()


def test_stored_episodes_give_the_stored_summary():
    artifacts = EvaluationArtifacts.load_from_directory(STORED_RUN)
    results = artifacts.results
    summary = summarize_episodes(artifacts.records, artifacts.exam, results.arms, EvalConfig(**dict(results.settings)))
    later_fields = {"arms": {"__all__": {"points": {"__all__": {"kinds", "versus_controls"}}}}}
    assert summary.model_dump(exclude=later_fields) == results.model_dump(include=set(dict(summary)))


def test_invalid_results_name_the_file_and_the_field(tmp_path):
    (tmp_path / "results.json").write_text((STORED_RUN / "results.json").read_text().replace('"points"', '"other"'))
    with pytest.raises(DataError, match=r"results\.json.*arms\.base\.points"):
        read_results(tmp_path)


def build_artifacts(correct_counts, tool_calls=1):
    """Return a 20-question exam in which each arm answers the first `correct_counts[arm]` questions correctly."""
    exam = [
        Task(id=str(index), question=f"Question {index}?", answer="x", kind="how-to" if index < 10 else "usage")
        for index in range(20)
    ]
    arms = {
        name: ArmMetadata(method=name, is_trained=name in ("adapter", "placebo"), is_placebo=name == "placebo")
        for name in correct_counts
    }
    records = [
        EpisodeRecord(
            arm=name,
            task=task.id,
            budget=budget,
            rollout=0,
            episode=Episode(
                messages=[*build_initial_messages("shop", task.question), create_assistant_message("x")],
                generated_tokens=10,
                tool_calls=0 if budget == "direct" else tool_calls,
            ),
            scores=dict.fromkeys(("lenient", "strict"), 100 if index < count else 0),
            outcome="pass" if index < count else "fails tests",
        )
        for name, count in correct_counts.items()
        for index, task in enumerate(exam)
        for budget in ("direct", "k5")
    ]
    summary = summarize_episodes(records, exam, arms, EvalConfig(budgets=["direct", "k5"], rollouts=1))
    return EvaluationArtifacts(read_results(STORED_RUN).model_copy(update=dict(summary)), exam, records, [])


@pytest.mark.parametrize(
    ("correct_counts", "expected_verdict"),
    [
        ({"base": 2, "rag": 14, "adapter": 16}, "adapter is not distinguishable from rag: expertise +10.0"),
        ({"rag": 2, "base": 4, "adapter": 16}, "adapter is better than base: expertise +60.0"),
        ({"bm25": 20, "base": 2, "rag": 4, "adapter": 16}, "adapter is better than rag: expertise +60.0"),
        ({"placebo": 2, "base": 4, "adapter": 16}, "adapter is better than placebo: expertise +70.0"),
    ],
)
def test_verdict_is_against_the_best_of_base_and_rag_or_else_the_first_arm(correct_counts, expected_verdict):
    assert build_artifacts(correct_counts).results.verdicts[0].startswith(expected_verdict)


def test_report_and_console_show_controls_kinds_marks_and_outcomes(tmp_path, capsys):
    artifacts = build_artifacts({"base": 2, "rag": 14, "bm25": 20, "terse": 0, "placebo": 4, "adapter": 13})
    point = artifacts.results.arms["adapter"].points["k5"]
    assert {name: (round(value.difference), value.verdict) for name, value in point.versus_controls.items()} == {
        "base": (55, "better"),
        "rag": (-5, "not distinguishable"),
        "bm25": (-35, "worse"),
        "placebo": (45, "better"),
    }
    assert point.kinds == {"how-to": 100, "usage": 30}
    assert not artifacts.results.arms["placebo"].points["k5"].versus_controls
    page = write_report(artifacts, tmp_path).read_text()
    lower, upper = point.versus_controls["bm25"].interval
    assert f'<td class="worse">-35.0 <small>[{lower:+.1f}, {upper:+.1f}]' in page
    assert "<tr><th>usage</th><td>10</td>" in page
    assert "<th>pass</th><th>fails tests</th>" in page
    marks = "".join(re.findall(r'<span class="marks">.*', page))
    assert (marks.count("✓"), marks.count("✗")) == (2 * 53, 2 * 67)
    artifacts.save_to_directory(tmp_path)
    print_results(tmp_path)
    assert re.search(rf"adapter +k5 +bm25 +-35.0 +{lower:+.1f} to {upper:+.1f} +worse", capsys.readouterr().out)


@pytest.mark.parametrize(("tool_calls", "expected_caveats"), [(0, ["base made no tool call at any budget"]), (1, [])])
def test_caveat_for_a_base_without_tool_calls(tool_calls, expected_caveats):
    results = build_artifacts({"base": 2, "adapter": 4}, tool_calls).results
    assert [caveat.partition(".")[0] for caveat in list_caveats(results)] == expected_caveats
