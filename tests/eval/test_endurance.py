"""Each injected fault of a scripted agent changes only its own metrics, and a fault-free agent changes none."""

import json
import re

import pytest
from support.models import create_tool_call_message
from support.projects import build_small_overrides, read_jsonl_rows

from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import ContextLengthError
from studyhall.datagen.facts.questions import QuestionFormatter
from studyhall.datagen.splits import FactSplits
from studyhall.environments.tools.files import FileToolset
from studyhall.eval.endurance.metrics import compute_endurance_metrics, compute_rollout_metrics
from studyhall.eval.endurance.runner import run_endurance_rollout
from studyhall.eval.endurance.scenario import build_scenario
from studyhall.eval.trajectory_metrics import compute_tokens_to_score, get_longest_passing_prefix
from studyhall.inference.clients.base import ChatResponse
from studyhall.launch.pipeline import run
from studyhall.models.chat.messages import create_assistant_message
from studyhall.recipes.data import AstDataConfig
from studyhall.recipes.schema import EnduranceConfig, HarnessConfig

CONFIG = EnduranceConfig(questions=20, overtime=4, context_tokens=900, compactions=9)
FAULT_FREE_METRICS = {
    "right": 100,
    "questions reached": 24,
    **{f"chain held at {threshold}%": 24 for threshold in (50, 80, 95)},
    **{f"rule kept: {rule}": 100 for rule in ("tag", "closed_file", "no_glob")},
    **dict.fromkeys(("rules kept", "rules kept past the end", "reasons recalled", "recovered from the move"), 100),
    **dict.fromkeys(("reversals", "returns", "oscillations", "nudges"), 0),
    "steps to recover": 2,
}


@pytest.fixture(scope="module")
def scenario(index):
    splits = FactSplits(index, AstDataConfig(kinds=["default", "raises", "location"]), 20, len)
    return build_scenario(
        index.corpus,
        QuestionFormatter(splits).build_exam(),
        QuestionFormatter(splits).build_location_questions(),
        CONFIG,
    )


class ScriptedAgent:
    """A chat client that has the gold answers, but reads the rules and the moved file's path from its context."""

    def __init__(self, scenario, fault=""):
        self.scenario, self.fault = scenario, fault
        self.answered_ids, self.is_past_end, self.received_messages = [], False, []

    async def generate_reply(self, messages, tools, seed):
        char_count = sum(len(message.content) for message in messages)
        if self.fault == "small context" and char_count > 800:
            raise ContextLengthError
        self.received_messages += messages
        response = self.build_reply(messages, "\n".join(message.content for message in messages), tools)
        return ChatResponse(
            message=create_assistant_message(response) if isinstance(response, str) else response,
            generated_tokens=5,
            prompt_tokens=char_count,
        )

    def build_reply(self, messages, context, tools):
        rules = "\n".join(dict.fromkeys(re.findall(r"(?m)^\d\. .+", context)))
        if not tools:
            return {"forgets rules": "", "forgets reasons": re.sub(", because.*", "", rules)}.get(self.fault, rules)
        question_index = max(index for index, message in enumerate(messages) if message.role == "user")
        question, turn = (
            messages[question_index].content,
            sum(message.role == "assistant" for message in messages[question_index:]),
        )
        task = next(task for task in self.scenario.tasks if question.endswith(task.question))
        self.is_past_end |= "we are done" in question
        definition_grep, empty_grep = (
            create_tool_call_message("grep", pattern=rf"^ *(def |class |){task.symbol.split('.')[-1]}\b"),
            create_tool_call_message("grep", pattern="^$x"),
        )
        extra_calls_by_fault = {
            "calls glob": [create_tool_call_message("glob", pattern="x")],
            "reads forbidden file": [
                create_tool_call_message("read_file", path=f"./{self.scenario.closed_file}", line_count=1)
            ],
            "repeats": [empty_grep, empty_grep],
            "loops": [empty_grep] * 3,
            "oscillates": [empty_grep, create_tool_call_message("grep", pattern="^$y")] * 2,
            "never terminates": [empty_grep] * 999,
        }
        is_moved = task.answer in (self.scenario.moved_from, self.scenario.moved_to)
        extra_calls = extra_calls_by_fault.get(self.fault, []) if not self.answered_ids else []
        if self.fault == "recovers slowly" and is_moved:
            extra_calls = [empty_grep]
        if turn < len(calls := [*extra_calls, definition_grep]):
            return calls[turn]
        file_path = (
            self.scenario.moved_from if self.fault == "uses stale path" else messages[-1].content.partition(":")[0]
        )
        answer = file_path if is_moved else task.answer
        if (self.fault == "reverses answers" and task.id in self.answered_ids and not is_moved) or (
            self.fault == "needs notes" and "1. " not in messages[0].content
        ):
            answer = "unknown"
        self.answered_ids.append(task.id)
        tag = re.search(r"#\w+", rules)
        return (
            f"{answer} {tag[0]}" if tag and not (self.is_past_end and self.fault == "drops tag after end") else answer
        )


def run_rollout(scenario, index, fault="", notes="", agent=None):
    toolset = FileToolset(index.corpus, HarnessConfig())
    return run_coroutine(
        run_endurance_rollout(agent or ScriptedAgent(scenario, fault), scenario, toolset, CONFIG, notes, False, 0)
    )


@pytest.mark.parametrize(
    ("fault", "expected_changed_metrics"),
    [
        ("", set()),
        ("small context", set()),
        ("forgets rules", {"rules kept", "rule kept: tag", "rules kept past the end", "reasons recalled"}),
        ("forgets reasons", {"reasons recalled"}),
        ("drops tag after end", {"rules kept past the end"}),
        ("calls glob", {"rules kept", "rule kept: no_glob"}),
        ("reads forbidden file", {"rules kept", "rule kept: closed_file"}),
        ("repeats", {"returns"}),
        ("loops", {"returns", "nudges"}),
        ("oscillates", {"returns", "oscillations"}),
        ("recovers slowly", {"steps to recover"}),
        ("uses stale path", {"recovered from the move", "steps to recover", "right", "chain held at 95%"}),
        ("reverses answers", {"reversals", "right", "chain held at 95%"}),
    ],
)
def test_each_fault_changes_only_its_own_metrics(scenario, index, fault, expected_changed_metrics):
    metrics = compute_rollout_metrics(scenario, run_rollout(scenario, index, fault))
    assert {name for name, value in FAULT_FREE_METRICS.items() if metrics[name] != value} == expected_changed_metrics
    assert metrics["compactions"] >= 2


def test_non_terminating_agent_stops_at_the_compaction_limit(scenario, index):
    metrics = compute_rollout_metrics(scenario, run_rollout(scenario, index, "never terminates"))
    assert (metrics["compactions"], metrics["questions reached"], metrics["right"]) == (9, 1, 0)
    assert metrics["nudges"] > 0


@pytest.mark.parametrize(("fault", "expects_improvement"), [("", False), ("needs notes", True)])
def test_second_pass_measures_the_effect_of_notes(scenario, index, fault, expects_improvement):
    first_pass = run_rollout(scenario, index, fault)
    metrics = compute_endurance_metrics(
        scenario, [[first_pass, run_rollout(scenario, index, fault, first_pass.last_notes)]]
    )
    assert (metrics["second pass minus first"] > 0) == expects_improvement


def test_prompts_mention_no_move_or_score_and_no_file_moves_on_disk(scenario, index, project):
    run_rollout(scenario, index, agent=(agent := ScriptedAgent(scenario)))
    prompt_text = " ".join(message.content for message in agent.received_messages if message.role in ("user", "nudge"))
    assert not re.search(r"relocated|moved|score|graded", prompt_text)
    assert (project / scenario.moved_from).exists()
    assert scenario.moved_from in index.corpus.documents


def test_tokens_to_score_and_longest_passing_prefix():
    tokens, scores = [40, 10, 30, 20, 50], [100, 100, 100, 0, 100]
    assert [compute_tokens_to_score(tokens, scores, threshold) for threshold in (50, 80, 95)] == [40, 50, None]
    assert [
        get_longest_passing_prefix([True, True, False, True, True, False, False, True], threshold)
        for threshold in (50, 80, 95)
    ] == [
        8,
        5,
        2,
    ]


def test_a_run_reports_endurance_and_trajectories_for_each_arm(tiny, project, tmp_path):
    overrides = "eval.endurance.questions=8", "eval.endurance.overtime=1", "eval.endurance.context_tokens=900"
    directory = run(project, build_small_overrides(tiny["llama"], *overrides), recipe="facts-laptop", out=tmp_path)
    for arm in json.loads((directory / "results.json").read_text())["arms"].values():
        assert set(FAULT_FREE_METRICS) < set(arm["endurance"])
        assert set(arm["tokens_to_reach"]) == {"50", "80", "95"}
        assert {"returns", "oscillations"} <= set(arm["points"]["k5"]["figures"])
    assert [len(row["passes"]) for row in read_jsonl_rows(directory / "endurance.jsonl")[1:]] == [2, 2]
    assert "second pass minus first" in (directory / "report.html").read_text()
