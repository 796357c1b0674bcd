import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.environments import run_task
from support.models import ScriptedChatClient, create_tool_call_message
from support.server import build_completion

from studyhall.agent.loop import StepBudget, build_initial_messages, run_episode
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import ContextLengthError, EndpointError, RetryableRequestError
from studyhall.corpus.documents import Corpus, Document
from studyhall.corpus.search import regex
from studyhall.environments.task import Task
from studyhall.environments.tools.files import FileToolset
from studyhall.inference.clients.openai import OpenAIChatClient
from studyhall.models.chat.messages import create_user_message
from studyhall.recipes.model import ChatModelConfig
from studyhall.recipes.schema import HarnessConfig

GREP_CALL = create_tool_call_message("grep", pattern="def add")


@pytest.fixture
def toolset(index):
    return FileToolset(index.corpus, HarnessConfig(grep_matches=3, glob_paths=2, read_lines=4))


def call_tool(toolset, name, **arguments):
    return run_coroutine(toolset.call_tool(create_tool_call_message(name, **arguments).calls[0]))


def run_budget_episode(client, toolset, budget):
    return run_coroutine(
        run_episode(client, build_initial_messages("shop", "Q?"), toolset, StepBudget.from_name(budget), 0)
    )


def test_tool_output_respects_configured_limits(toolset):
    assert call_tool(toolset, "grep", pattern="def round", after="1") == "money.py:5:def round_cents(\n6:    amount,"
    assert call_tool(toolset, "grep", pattern="Cart", path="tests").count("tests/test_cart.py:") == 2
    assert call_tool(toolset, "grep", pattern="def ").split("\n")[3:] == ["[more matches not shown]"]
    assert call_tool(toolset, "glob", pattern="**/*.py") == "__init__.py\ncart.py\n[3 more files not shown]"
    assert (
        call_tool(toolset, "read_file", path="./cart.py", start_line=5)
        == "5:MAX_ITEMS = 25\n6:\n7:\n8:class State(Enum):"
    )
    assert call_tool(FileToolset(toolset.corpus, HarnessConfig(output_chars=5)), "glob", pattern="*").endswith(
        "\n[output cut]"
    )


def test_invalid_calls_and_paths_outside_the_corpus_return_error_observations(toolset, project):
    (project.parent / "beside.txt").write_text("private")
    for name, arguments in (
        ("read_file", {"path": "../beside.txt"}),
        ("read_file", {"path": str(project.parent / "beside.txt")}),
        ("glob", {"pattern": "../*"}),
        ("grep", {"pattern": "private", "path": ".."}),
        ("grep", {"pattern": "("}),
        ("grep", {}),
        ("grep", {"pattern": "x", "colour": 1}),
        ("read_file", {"path": "cart.py", "start_line": "first"}),
        ("read_file", {"path": "cart.py", "start_line": 999}),
        ("call", {}),
    ):
        assert call_tool(toolset, name, **arguments).startswith("Error: ")


def test_grep_avoids_catastrophic_backtracking_and_has_a_timeout(monkeypatch):
    toolset = FileToolset(Corpus("c", "", {"a": Document("a", "a" * 50_000, "code")}), HarnessConfig())
    assert call_tool(toolset, "grep", pattern="(a+)+b") == "No matches."
    monkeypatch.setattr(regex, "SEARCH_TIMEOUT_SECONDS", -1)
    assert "took over" in call_tool(toolset, "grep", pattern="b")


@given(
    st.lists(st.text("ab é\n", max_size=20), min_size=1, max_size=4),
    st.sampled_from(["a", "^b", "a$", r"a\s+b", "^$", "[^a]é", "b*"]),
)
def test_search_agrees_with_matching_line_by_line(texts, pattern):
    documents = {str(index): Document(str(index), text, "code") for index, text in enumerate(texts)}
    expected = [
        (path, line_number)
        for path, document in documents.items()
        for line_number, line in enumerate(document.lines, 1)
        if re.search(pattern, line)
    ]
    assert regex.RegexSearchIndex(Corpus("c", "", documents)).find_matches(pattern, 999) == expected


def test_direct_budget_has_no_tools_and_step_budget_may_stop_early(toolset):
    client = ScriptedChatClient(["one", GREP_CALL, "two"])
    assert run_budget_episode(client, toolset, "direct").answer == "one"
    episode = run_budget_episode(client, toolset, "k5")
    assert (episode.answer, episode.tool_calls, episode.generated_tokens, episode.prompt_tokens) == (
        "two",
        1,
        20,
        200,
    )
    assert [bool(tools) for _, tools, _ in client.received_requests] == [False, True, True]


def test_forced_budget_keeps_early_answers_and_has_a_turn_limit(toolset):
    episode = run_budget_episode(ScriptedChatClient([GREP_CALL, "early", GREP_CALL, "final"]), toolset, "k2-forced")
    assert [message.role for message in episode.messages[2:]] == [
        "assistant",
        "tool",
        "assistant",
        "nudge",
        "assistant",
        "tool",
        "nudge",
        "assistant",
    ]
    assert episode.answer == "final"
    assert run_budget_episode(ScriptedChatClient(lambda *_: "no"), toolset, "k20-forced").generated_tokens == 31 * 10


@pytest.mark.parametrize("final_response", [GREP_CALL, "<tool_call>\n<function=grep>", ContextLengthError()])
def test_step_limit_or_context_overflow_falls_back_to_an_answer_without_tools(toolset, final_response):
    client = ScriptedChatClient([GREP_CALL, final_response, ContextLengthError(), "found it"])
    assert run_budget_episode(client, toolset, "k1").answer == "found it"
    messages, tools, _ = client.received_requests[-1]
    assert not tools
    assert "def add(self" in messages[-1].content


def test_hosted_model_runs_in_the_same_loop_and_receives_no_unconfigured_api_key(server, toolset, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-someone-else")
    call = {"id": "x", "function": {"name": "grep", "arguments": '{"pattern": "MAX_ITEMS ="}'}}
    replies = iter(
        [
            (429, {}),
            (503, {}),
            build_completion(None, tool_calls=[call], reasoning="hm"),
            build_completion("25", reasoning_content="so"),
        ]
    )
    server.script = lambda body: next(replies)
    episode = run_budget_episode(OpenAIChatClient(ChatModelConfig(model="m", url=server.url)), toolset, "k5")
    assert (
        episode.answer,
        episode.generated_tokens,
        [message.reasoning for message in episode.messages if message.reasoning],
    ) == (
        "25",
        40,
        ["hm", "so"],
    )
    *_, call_message, result = server.requests[-1]["messages"]
    assert (result["tool_call_id"], result["content"]) == (
        call_message["tool_calls"][0]["id"],
        "cart.py:5:MAX_ITEMS = 25",
    )
    assert server.requests[-1]["seed"] != server.requests[0]["seed"]
    assert all("for-someone-else" not in str(headers) for headers in server.headers)


@pytest.mark.parametrize(
    ("response", "error", "request_count"),
    [
        ((400, {"error": {"message": "This model's maximum context length is 8"}}), ContextLengthError, 1),
        ((500, {}), RetryableRequestError, 2),
        ((200, {"choices": []}), RetryableRequestError, 1),
        ((401, {"error": {"message": "bad key my-key"}}), EndpointError, 1),
    ],
)
def test_endpoint_errors_map_to_distinct_exception_types(server, monkeypatch, response, error, request_count):
    monkeypatch.setenv("TEST_KEY", "my-key")
    server.script = lambda body: response
    with pytest.raises(error) as error_info:
        run_coroutine(
            OpenAIChatClient(
                ChatModelConfig(model="m", url=server.url, retries=1, api_key_env="TEST_KEY")
            ).generate_reply([create_user_message("?")], (), 0)
        )
    assert (type(error_info.value), len(server.requests)) == (error, request_count)
    assert "my-key" not in str(error_info.value)


LOCATION_TASK = Task(id="t", question="Where is `Cart`?", answer="cart.py", accepted=["cart.py"], kind="location")


@pytest.mark.parametrize(
    ("replies", "final_reply"),
    [
        (["tax.py"], "tax.py"),
        (["I looked.\nAnswer: tax.py"], "I looked.\nAnswer: tax.py"),
        (["It is in cart.py, I think.", "cart.py"], "cart.py"),
        (["Answer: cart.py or tax.py", "Still unsure."], "Still unsure."),
    ],
)
def test_a_reply_without_a_value_gets_one_follow_up_turn_whose_tokens_count(toolset, replies, final_reply):
    client = ScriptedChatClient([create_tool_call_message("grep", pattern="Cart"), *replies])
    episode = run_task(client, LOCATION_TASK, toolset, StepBudget(5))
    assert (episode.answer, episode.final_reply) == (replies[0], final_reply)
    assert episode.generated_tokens == 10 * len(client.received_requests) == 10 * (1 + len(replies))
    assert [bool(tools) for _, tools, _ in client.received_requests] == [True, True, False][
        : len(client.received_requests)
    ]
    assert "Answer: " in episode.messages[0].content


def test_an_open_question_gets_no_slot_and_no_follow_up_turn(toolset):
    episode = run_task(
        ScriptedChatClient(["It depends."]), Task(id="t", question="Why?", answer=""), toolset, StepBudget(0)
    )
    assert [message.content for message in episode.messages] == [
        "You answer questions about shop.",
        "Why?",
        "It depends.",
    ]
