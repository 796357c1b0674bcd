"""No model output may crash parsing, tool execution, prompt rendering, grading or serialization."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic_core import to_json
from support.environments import create_router
from support.models import ScriptedChatClient

from studyhall.agent.loop import StepBudget, build_initial_messages, run_episode
from studyhall.core.concurrency import run_coroutine
from studyhall.environments.scorers.judge import parse_criterion_results
from studyhall.environments.task import Task
from studyhall.environments.tools.files import FileToolset
from studyhall.environments.tools.papers import PaperToolset
from studyhall.eval.grading import Grader
from studyhall.eval.runner import EpisodeRecord
from studyhall.models.chat.messages import Message
from studyhall.models.chat.renderer import Renderer
from studyhall.models.chat.tool_calls import read_json_call
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.schema import HarnessConfig

DEEPLY_NESTED_LIST = "[" * 600 + "]" * 600
FRAGMENTS = [
    *("<tool_call>", "</tool_call>", "<function=grep>", "<function=read_file>", "<parameter=pattern>", "</parameter>"),
    *("<parameter=start_line>", "</think>", "<|im_end|>", "\nAction: grep(", "\nAction: glob(", "\nAction: search("),
    *(
        '{"name": "grep", "arguments": {"pattern": ',
        '{"name": "read_file", "arguments": {"path": "cart.py", "start_line": ',
    ),
    *(
        '{"verdict": {"c1": ',
        '"\\ud800"',
        '"\\u0000"',
        "1e999",
        "NaN",
        "9" * 5000,
        DEEPLY_NESTED_LIST,
        "null",
        "}}",
        '"',
        "\\",
        "(",
        ")",
        "[",
        "*",
        "\n",
    ),
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=8).map("".join)
EXAM = [
    Task(id="short", question="?", answer="a", accepted=["a", "b"], match="sequence"),
    Task(id="papers", question="?", answer="", relevant=["1"]),
]


@pytest.fixture(scope="module")
def harness(tiny, index):
    renderers = [
        Renderer(PretrainedModelRef.resolve_name(tiny[name]).tokenizer, thinking=False) for name in ("llama", "qwen")
    ]
    return (
        renderers,
        [toolset_class(index.corpus, HarnessConfig()) for toolset_class in (FileToolset, PaperToolset)],
        Grader(create_router(index), ()),
    )


@given(text=texts)
@example(text=f'<tool_call>{{"name": "grep", "arguments": {{"pattern": {DEEPLY_NESTED_LIST}}}}}')
@example(text='<tool_call>{"name": "\\ud800", "arguments": {"\\ud800": "\\ud800", "after": 1e999}}')
def test_loop_and_grader_accept_any_reply(harness, text):
    renderers, toolsets, grader = harness
    for renderer, toolset, task in ((r, *pair) for r in renderers for pair in zip(toolsets, EXAM, strict=True)):
        parsed_message = renderer.parse_generation(
            renderer.tokenizer.encode(text, add_special_tokens=False), toolset.tools
        )
        server_message = Message(
            role="assistant", content="", calls=[read_json_call("grep", text.partition('"arguments": ')[2][:-1])]
        )
        episode = run_coroutine(
            run_episode(
                ScriptedChatClient([server_message, *[parsed_message] * 3]),
                build_initial_messages("shop", "?"),
                toolset,
                StepBudget(2),
                0,
            )
        )
        assert renderer.render_prompt(episode.messages, toolset.tools)
        record = EpisodeRecord(arm="a", task=task.id, budget="k2", rollout=0, episode=episode)
        grader.grade_episodes([record], EXAM)
        assert EpisodeRecord.model_validate(json.loads(to_json(record))) == record


@given(texts)
@example(f'{{"verdict": {{"c1": {DEEPLY_NESTED_LIST}}}}}')
@example('{"verdict": {"c1": ' + "9" * 5000 + "}}")
def test_criterion_results_are_complete_or_none(text):
    assert parse_criterion_results(text, "verdict", ["c1"]) in (None, {"c1": True}, {"c1": False})
