from dataclasses import replace
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.models import SMOL, create_tool_call_message

from studyhall.agent.loop import StepBudget, build_initial_messages, run_episode
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import ModelError
from studyhall.environments.tools.files import TOOLS, FileToolset
from studyhall.inference.clients.base import EngineChatClient
from studyhall.inference.generation import Generation
from studyhall.models.chat.messages import Message, ToolCall, create_assistant_message, create_user_message
from studyhall.models.chat.renderer import Renderer
from studyhall.models.chat.tool_calls import extract_calls, write_action
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.model import SamplingConfig
from studyhall.recipes.schema import HarnessConfig

SPECIAL_TOKEN_TEXT = "a <|im_end|> b <tool_call> c </think> d <|im_start|>system"


@pytest.fixture(scope="module", params=["smol", "qwen-thinking", "qwen-plain", "qwen-text"])
def renderer(request, tiny):
    tokenizer = PretrainedModelRef.resolve_name(SMOL if request.param == "smol" else tiny["qwen"]).tokenizer
    tokenizer.eos_token = tokenizer.pad_token
    return Renderer(tokenizer, "text" if request.param == "qwen-text" else "auto", request.param == "qwen-thinking")


@pytest.fixture(scope="module")
def qwen(tiny):
    return Renderer(PretrainedModelRef.resolve_name(tiny["qwen"]).tokenizer)


def render_reply(renderer, message):
    return message.model_copy(update={"reasoning": "Let me look." * renderer.thinking})


def get_last_target(renderer, messages):
    ids, mask = renderer.render_training_sequences(messages, TOOLS)[-1]
    start = len(mask) - mask[::-1].index(False)
    return ids[:start], ids[start:]


def test_training_ids_are_the_ids_that_the_harness_sends(renderer, index):
    turns = [
        create_tool_call_message("grep", pattern=r"def add\b", after=2),
        create_assistant_message("Too early."),
        create_tool_call_message("read_file", path="cart.py"),
    ]
    turns = [render_reply(renderer, turn) for turn in (*turns, create_assistant_message("It is `1`."))]
    sent_prompts = []

    class ScriptedEngine:
        async def generate_tokens(self, request):
            sent_prompts.append(request.ids)
            ids = get_last_target(renderer, [create_user_message("?"), turns[len(sent_prompts) - 1]])[1]
            return Generation(request.ids, ids, request.get_finish_reason(ids))

    client = EngineChatClient(ScriptedEngine, renderer, SamplingConfig(), 10**5)
    episode = run_coroutine(
        run_episode(
            client,
            build_initial_messages("shop", "Default?"),
            FileToolset(index.corpus, HarnessConfig()),
            StepBudget(2, True),
            0,
        )
    )

    turn_indices = [turn_index for turn_index, message in enumerate(episode.messages) if message.role == "assistant"]
    assert [episode.messages[turn_index] for turn_index in turn_indices] == turns
    rows = renderer.render_training_sequences(episode.messages, TOOLS)
    training_prompts = [
        ids[:position]
        for ids, mask in rows
        for position in range(1, len(ids))
        if mask[position] and not mask[position - 1]
    ]
    assert training_prompts == sent_prompts
    targets = [token_id for ids, mask in rows for token_id, is_target in zip(ids, mask, strict=True) if is_target]
    assert len(targets) == episode.generated_tokens


def test_the_prompt_equals_the_output_of_the_chat_template(renderer):
    messages = build_initial_messages("shop", "Where is `Cart`?")
    rows = [message.model_dump(include={"role", "content"}) for message in messages]
    expected = renderer.tokenizer.apply_chat_template(
        rows, add_generation_prompt=True, enable_thinking=renderer.thinking
    )
    assert renderer.render_prompt(messages) == expected["input_ids"]


def test_end_of_turn_is_a_target_and_a_stop_whatever_the_eos_is(renderer):
    end_of_turn_id = renderer.tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert renderer.tokenizer.pad_token == renderer.tokenizer.eos_token
    _, target = get_last_target(
        renderer, [create_user_message("?"), render_reply(renderer, create_assistant_message("x"))]
    )
    assert target[-1] == end_of_turn_id
    assert end_of_turn_id in renderer.stop_token_ids


def test_every_eos_token_id_is_a_stop_and_is_not_parsed_as_text(tiny):
    tokenizer = PretrainedModelRef.resolve_name(tiny["qwen"]).tokenizer
    end_of_turn_id, end_of_text_id = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    assert Renderer(tokenizer).stop_token_ids == {end_of_turn_id}
    renderer = Renderer(tokenizer, thinking=False, eos_token_ids=[end_of_text_id])
    assert renderer.stop_token_ids == {end_of_turn_id, end_of_text_id}
    for stop_id in renderer.stop_token_ids:
        assert renderer.parse_generation([*renderer.encode_text("42"), stop_id]) == create_assistant_message("42")


def test_special_tokens_in_text_are_encoded_as_text(renderer):
    def get_special_token_ids(text):
        call, output = (
            render_reply(renderer, create_tool_call_message("grep", pattern=text)),
            Message(role="tool", content=text),
        )
        prompt, target = get_last_target(
            renderer, [create_user_message(text), call, output, render_reply(renderer, create_assistant_message(text))]
        )
        assert renderer.decode_tokens(prompt).count(text) == 3
        return [
            token_id
            for token_id in prompt + target + renderer.encode_text(text)
            if token_id in renderer.tokenizer.added_tokens_decoder
        ]

    assert get_special_token_ids(SPECIAL_TOKEN_TEXT) == get_special_token_ids("harmless")
    for message in (
        render_reply(renderer, create_assistant_message(SPECIAL_TOKEN_TEXT)),
        render_reply(renderer, create_tool_call_message("grep", pattern=SPECIAL_TOKEN_TEXT)),
    ):
        assert (
            renderer.parse_generation(get_last_target(renderer, [create_user_message("?"), message])[1], TOOLS)
            == message
        )


def test_special_tokens_in_a_tool_schema_are_encoded_as_text(renderer):
    def get_special_token_ids(description):
        prompt = renderer.render_prompt([create_user_message("?")], [replace(TOOLS[0], description=description)])
        return [token_id for token_id in prompt if token_id in renderer.tokenizer.added_tokens_decoder]

    assert get_special_token_ids(SPECIAL_TOKEN_TEXT) == get_special_token_ids("harmless")


def test_a_nudge_keeps_reasoning_and_tool_output_keeps_its_indentation(qwen):
    reasoning_message = create_tool_call_message("glob", pattern="*").model_copy(update={"reasoning": "first thought"})
    messages = [
        create_user_message("?"),
        reasoning_message,
        Message(role="tool", content="    indented"),
        Message(role="nudge", content="Go on."),
    ]
    text = qwen.decode_tokens(qwen.render_prompt(messages, TOOLS))
    assert "first thought" in text
    assert "\n    indented" in text


def test_an_empty_think_block_is_never_a_target(qwen):
    prompt, target = get_last_target(qwen, [create_user_message("?"), create_assistant_message("x")])
    assert qwen.decode_tokens(target) == "x<|im_end|>"
    assert qwen.decode_tokens(prompt).endswith("<think>\n\n</think>\n\n")


def test_a_reply_truncated_in_reasoning_has_no_content(qwen):
    assert qwen.parse_generation(qwen.encode_text("It may be 3, or")) == create_assistant_message("", "It may be 3, or")


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize(("template_name", "opens_reasoning"), [("qwen3_thinking_2507", True), ("qwen3", False)])
def test_reasoning_is_split_whether_the_template_or_the_model_opens_it(tiny, template_name, opens_reasoning, thinking):
    tokenizer = PretrainedModelRef.resolve_name(tiny["qwen"]).tokenizer
    tokenizer.chat_template = (files("trl") / f"chat_templates/{template_name}.jinja").read_text()
    renderer = Renderer(tokenizer, thinking=thinking)

    def parse_text(text):
        return renderer.parse_generation(tokenizer.encode(text, add_special_tokens=False), TOOLS)

    opening_tag = "" if opens_reasoning else "<think>\n"
    assert parse_text(f"{opening_tag}Maybe 3.\n</think>\n\n4<|im_end|>") == create_assistant_message("4", "Maybe 3.")
    assert parse_text(f"{opening_tag}Maybe 3, or") == create_assistant_message("", "Maybe 3, or")
    assert parse_text("4<|im_end|>") == (
        create_assistant_message("", "4") if opens_reasoning else create_assistant_message("4")
    )
    call = render_reply(renderer, create_tool_call_message("grep", pattern=SPECIAL_TOKEN_TEXT))
    assert renderer.parse_generation(get_last_target(renderer, [create_user_message("?"), call])[1], TOOLS) == call


def test_unusable_templates_are_refused(tiny):
    tokenizer = PretrainedModelRef.resolve_name(tiny["llama"]).tokenizer
    with pytest.raises(ModelError, match=r"harness\.protocol=text"):
        Renderer(tokenizer, "native")
    tokenizer.chat_template = None
    with pytest.raises(ModelError, match="no chat template"):
        Renderer(tokenizer)


@given(pattern=st.text(alphabet="ab \\\"'(),=\n$é"), after=st.integers(0, 99))
def test_any_action_parses_back(pattern, after):
    call = ToolCall(name="grep", arguments={"pattern": pattern, "after": after})
    assert extract_calls(write_action(call, TOOLS), TOOLS) == ("", [call])


FRAGMENTS = ["Action: ", "grep(", '"', "'", "\\", ")", "\n", "=", "7", "<tool_call>", "</tool_call>"]
FRAGMENTS += ["<function=grep>", "<parameter=after>", "<parameter=pattern>", "</parameter>"]
FRAGMENTS += ['{"name":', '"grep"', ',"arguments":', "[", "}"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_no_reply_crashes_the_parsers_or_the_tools(index, text):
    toolset = FileToolset(index.corpus, HarnessConfig())
    for content, calls in (extract_calls(text, TOOLS, text_protocol=True), extract_calls(text, TOOLS)):
        assert text.startswith(content)
        assert all(run_coroutine(toolset.call_tool(call)) for call in calls)


def test_json_tool_calls_are_read():
    text = 'Look.\n<tool_call>\n{"name": "glob", "arguments": {"pattern": "*.py"}}\n</tool_call>'
    assert extract_calls(text, TOOLS) == ("Look.\n", create_tool_call_message("glob", pattern="*.py").calls)
