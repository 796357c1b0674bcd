from functools import partial

import pytest
from support import providers
from support.server import build_completion

from studyhall.agent.loop import StepBudget, build_initial_messages, run_episode
from studyhall.core.concurrency import map_concurrently, run_coroutine
from studyhall.core.errors import ContentFilterError, ContextLengthError, RetryableRequestError, StudyError
from studyhall.environments.tools.files import TOOLS, FileToolset
from studyhall.inference.clients.openai import PROBE_PROMPT, OpenAIChatClient, check_chat_model, check_server
from studyhall.models.chat.messages import Message, ToolCall, create_assistant_message, create_user_message
from studyhall.models.chat.tool_calls import MALFORMED_CALL
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.model import ChatModelConfig
from studyhall.recipes.schema import HarnessConfig

GREP = ToolCall(name="grep", arguments=providers.ARGUMENTS)
GREP_XML = "<tool_call>\n<function=grep>\n<parameter=pattern>\nMAX_ITEMS =\n</parameter>\n</function>\n</tool_call>"


def create_client(server, **config):
    return OpenAIChatClient(ChatModelConfig(**{"model": "alias", "url": server.url} | config))


def request_reply(client, messages=None, tools=()):
    return run_coroutine(client.generate_reply(messages or [create_user_message("?")], tools, 0))


def build_tool_turn(output, call=GREP):
    return [Message(role="assistant", content="", calls=[call]), Message(role="tool", content=output)]


@pytest.mark.parametrize("name", [name for name in vars(providers) if name.startswith("serve_")])
def test_concurrent_tool_loops_finish_without_extra_body(server, index, name):
    server.script = server.probe_script = getattr(providers, name)
    sampling = {"temperature": 0.6, "top_p": 0.9, "top_k": 20, "presence_penalty": 1.5}
    client, toolset = create_client(server, sampling=sampling), FileToolset(index.corpus, HarnessConfig())
    check_chat_model(client.config)

    def run_episodes(count):
        run_seed = partial(run_episode, client, build_initial_messages("shop", "MAX_ITEMS?"), toolset, StepBudget(5))
        return [(episode.answer, episode.tool_calls) for episode in map_concurrently(run_seed, range(count), count)]

    assert run_episodes(4) == [("25", 2)] * 4
    server.requests.clear()
    assert run_episodes(1) == [("25", 2)]
    assert len(server.requests) == 3


def test_an_openai_reasoning_model_is_recognized_by_name(server):
    server.script = providers.serve_openai_reasoning
    assert not request_reply(create_client(server, model="openai/gpt-5.4")).cut_off
    assert [body["max_completion_tokens"] for body in server.requests] == [32768]


def test_a_limit_in_extra_body_is_the_only_limit(server):
    server.script = providers.serve_openai_reasoning
    assert request_reply(create_client(server, extra_body={"max_completion_tokens": 100})).cut_off
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("script", "field"), [(providers.serve_vllm, "reasoning"), (providers.serve_deepseek, "reasoning_content")]
)
def test_reasoning_is_sent_back_in_the_field_of_the_response(server, script, field):
    server.script = script
    client = create_client(server)
    message = request_reply(client, tools=TOOLS).message
    request_reply(client, [create_user_message("?"), message, Message(role="tool", content="No matches.")], TOOLS)
    row = server.requests[-1]["messages"][1]
    assert {name: row[name] for name in row if "reasoning" in name} == {field: providers.REASONING}


@pytest.mark.parametrize("script", [providers.serve_deepseek, providers.serve_openai_reasoning])
def test_a_history_with_a_malformed_call_and_no_reasoning_is_accepted(server, script):
    server.script = script
    messages = [create_user_message("?"), *build_tool_turn("Error", MALFORMED_CALL)]
    assert request_reply(create_client(server), messages, TOOLS).message.calls == [GREP]


def test_a_rejected_reasoning_field_is_removed(server):
    error = providers.build_error("messages.1: property 'reasoning_content' is unsupported")
    server.script = lambda body: error if "reasoning_content" in body["messages"][1] else "4"
    messages = [create_user_message("?"), create_assistant_message("3", "Guess."), create_user_message("Sure?")]
    assert request_reply(create_client(server), messages).message.content == "4"


def test_the_limit_shrinks_to_the_remaining_context(server):
    server.script = partial(providers.serve_vllm, context_length=40000)
    client = create_client(server)
    assert not request_reply(client, [create_user_message("word " * 10000)]).cut_off
    request_reply(client)
    assert [body.get("max_tokens") for body in server.requests] == [32768, None, 32768]
    with pytest.raises(ContextLengthError):
        request_reply(client, [create_user_message("word " * 41000)])


def test_llama_cpp_uses_the_text_protocol_if_the_template_ignores_tools(server):
    server.script = lambda body: providers.serve_llama_cpp({name: body[name] for name in body if name != "tools"})
    server.get_script = {"/props": {"chat_template_caps": {"supports_tools": False}}}.get
    assert request_reply(create_client(server), tools=TOOLS).message.calls == [GREP]


def test_a_call_that_fails_the_server_parser_is_requested_as_text(server):
    error = providers.build_error("Failed to parse input at pos 12: <tool_call>", 500)
    server.script = lambda body: error if "tools" in body else GREP_XML
    assert request_reply(create_client(server, retries=0), tools=TOOLS).message.calls == [GREP]


@pytest.mark.parametrize(
    ("response", "expected_call"),
    [
        (build_completion(f"Searching.\n{GREP_XML}"), GREP),
        (build_completion(f"Plan.</think>{GREP_XML}", "tool_calls", tool_calls=[]), GREP),
        (build_completion(None, reasoning=f"Plan.\n{GREP_XML}"), GREP),
        (build_completion("Searching.", "tool_calls", tool_calls=[]), MALFORMED_CALL),
        (build_completion(None, "length", tool_calls=[{"function": GREP.model_dump()}]), MALFORMED_CALL),
    ],
)
def test_a_call_that_the_server_did_not_parse_is_not_an_answer(server, response, expected_call):
    server.script = lambda body: response
    assert request_reply(create_client(server), tools=TOOLS).message.calls == [expected_call]


@pytest.mark.parametrize("finish_reason", ["aborted", "abort", "insufficient_system_resource", "error"])
def test_an_aborted_reply_is_retried_and_then_fails(server, finish_reason):
    responses = iter([build_completion("2", finish_reason), "25", *[build_completion("2", finish_reason)] * 3])
    server.script = lambda body: next(responses)
    assert request_reply(create_client(server)).message.content == "25"
    with pytest.raises(RetryableRequestError, match=f"finish_reason={finish_reason}"):
        request_reply(create_client(server))
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    "response", [build_completion("2", "content_filter"), providers.build_error("Content Exists Risk")]
)
def test_a_filtered_request_is_not_retried(server, response):
    server.script = lambda body: response
    with pytest.raises(ContentFilterError):
        request_reply(create_client(server))
    assert len(server.requests) == 1


@pytest.mark.parametrize(("line_count", "truncated_length"), [(700, 4096), (700, 2050), (5000, 4096), (5000, 3000)])
def test_a_truncated_prompt_fails_and_names_the_server_variable(server, line_count, truncated_length):
    server.script = partial(providers.serve_ollama, truncated_length=truncated_length)
    with pytest.raises(
        RetryableRequestError, match=f"truncated the prompt to {truncated_length} .*OLLAMA_CONTEXT_LENGTH"
    ):
        request_reply(create_client(server), [create_user_message("total = compute(price)\n" * line_count)])


def test_dropped_messages_fail_in_the_first_turn_that_exceeds_the_context(server):
    server.script = providers.serve_ollama
    client, messages = create_client(server), build_initial_messages("shop", "MAX_ITEMS?")
    while providers.count_tokens([message.model_dump() for message in messages]) <= 4096:
        request_reply(client, messages, TOOLS)
        messages += build_tool_turn("total = compute(price)\n" * 70)
    assert len(server.requests) == len(messages) // 2 - 1
    with pytest.raises(RetryableRequestError, match="truncated the prompt"):
        request_reply(client, messages, TOOLS)


@pytest.mark.parametrize(("prompt", "request_count"), [("word " * 2044, 2), ("a_b " * 900, 2), ("word " * 3000, 1)])
def test_a_complete_prompt_passes_at_any_token_count(server, prompt, request_count):
    server.script = providers.serve_ollama
    assert request_reply(create_client(server), [create_user_message(prompt)]).message.content == "unknown"
    assert len(server.requests) == request_count


@pytest.mark.parametrize(
    "response",
    [
        providers.build_error("Incorrect API key provided: secret-value", 401),
        providers.build_error("Insufficient Balance", 402),
        providers.build_error("The model `teachr` does not exist.", 404),
        providers.build_error("Model Not Exist"),
        (429, {"error": {"code": "insufficient_quota"}}),
    ],
)
def test_preflight_fails_on_a_wrong_key_or_model_name(server, monkeypatch, response):
    monkeypatch.setenv("KEY", "secret-value")
    server.get_script = lambda path: {"data": [{"id": "embedder"}, {"id": "teacher"}]}
    server.probe_script = lambda body: response
    with pytest.raises(StudyError, match=r"model=teachr.*api_key_env=KEY.*are: teacher, embedder") as error:
        check_chat_model(ChatModelConfig(model="teachr", url=server.url, api_key_env="KEY"))
    assert "secret-value" not in str(error.value)


@pytest.mark.parametrize("response", ["OK", (429, {}), (503, {}), providers.build_error("output limit was reached")])
def test_preflight_accepts_an_unlisted_alias_and_a_busy_server(server, response):
    server.get_script = lambda path: {"data": [{"id": "qwen3:latest"}]}
    server.probe_script = lambda body: response
    check_chat_model(ChatModelConfig(model="qwen3", url=server.url))
    probes = [(body["messages"][0]["content"], body["max_tokens"]) for body in server.probe_requests]
    assert (probes, server.requests) == ([(PROBE_PROMPT, 16)], [])


def test_the_engine_server_must_accept_the_key_and_serve_the_model(server):
    server.get_script = lambda path: {"data": [{"id": "org/base"}]}
    check_server(server.url, None, "org/base")
    with pytest.raises(StudyError, match=r"does not serve model=org/other.*org/base"):
        check_server(server.url, None, "org/other")
    server.get_script = lambda path: (401, {"error": "Unauthorized"})
    with pytest.raises(StudyError, match="Unauthorized"):
        check_server(server.url, None, "org/base")


@pytest.mark.parametrize(
    ("overrides", "expected_limit"),
    [
        ([], 4096),
        (["teacher.thinking=true"], 32768),
        (["teacher.url=http://127.0.0.1/v1", "teacher.sampling.temperature=0"], 32768),
        (["teacher.url=http://127.0.0.1/v1", "teacher.sampling.max_tokens=4096"], 4096),
    ],
)
def test_the_default_limit_allows_for_reasoning(overrides, expected_limit):
    assert load_recipe("facts-laptop", ["teacher.model=m", *overrides]).teacher.sampling.max_tokens == expected_limit


def test_hosted_arms_default_to_the_limit_of_local_arms():
    overrides = ["harness.sampling.max_tokens=777", "eval.hosted.b.sampling.max_tokens=4096"]
    overrides += [f"eval.hosted.{name}.{key}" for name in "ab" for key in ("model=m", "url=http://127.0.0.1/v1")]
    hosted = load_recipe("facts-laptop", overrides).eval.hosted
    assert {name: config.sampling.max_tokens for name, config in hosted.items()} == {"a": 777, "b": 4096}
