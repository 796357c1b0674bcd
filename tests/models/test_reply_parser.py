import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studyhall.environments.tools.files import TOOLS
from studyhall.models.chat.messages import ToolCall, create_assistant_message
from studyhall.models.chat.reply_parser import parse_reply
from studyhall.models.chat.tool_calls import MALFORMED_CALL, looks_like_call, read_json_call, write_action

GREP = ToolCall(name="grep", arguments={"pattern": "def total", "path": "shop", "after": 3})


def write_xml_elements(call):
    parameters = [
        part for name, value in call.arguments.items() for part in (f"<parameter={name}>", str(value), "</parameter>")
    ]
    return ["<tool_call>", f"<function={call.name}>", *parameters, "</function>", "</tool_call>"]


def write_xml(call):
    return "\n".join(write_xml_elements(call))


def write_json(call):
    return f"<tool_call>\n{json.dumps(call.model_dump())}\n</tool_call>"


values = st.lists(
    st.sampled_from([*"ab \\\"'`(){}<>=,é", "</think>", "<tool_call>", "</tool_call>", "</function>", "```"]),
    min_size=1,
    max_size=6,
).map("".join)
plain_values = st.text("ab \\\"'(){}=,é", min_size=1, max_size=8).filter(str.strip)
prose = st.sampled_from(["", "Searching now.\n", "See `cart.py` first.\n\n", "```py\nx = 1\n```\n", "It's next: \n"])
writers = st.sampled_from([write_xml, write_json, lambda call: write_action(call, TOOLS)])


def build_calls(text_values):
    optional = {"path": text_values, "after": st.integers(0, 99)}
    arguments = st.fixed_dictionaries({"pattern": text_values}, optional=optional)
    return st.builds(ToolCall, name=st.just("grep"), arguments=arguments)


@settings(max_examples=150)
@given(
    st.lists(build_calls(values), min_size=1, max_size=3),
    writers,
    prose,
    st.sampled_from(["", "<think>\nPlan.\n</think>\n\n", "Plan.\n</think>\n\n"]),
)
def test_well_formed_calls_round_trip(calls, write_call, content, reasoning):
    message = parse_reply(reasoning + content + "\n".join(map(write_call, calls)), TOOLS)
    assert (message.content, message.calls) == (content.strip(), calls)


@settings(max_examples=150)
@given(st.lists(build_calls(plain_values), min_size=1, max_size=2), prose, st.data())
def test_calls_without_closing_or_outer_tags_are_recovered(calls, content, data):
    elements = [element for call in calls for element in write_xml_elements(call)]
    optional_tags = ("<tool_call>", "</tool_call>", "</function>", "</parameter>")
    kept_elements = [element for element in elements if element not in optional_tags or data.draw(st.booleans())]
    message = parse_reply(content + data.draw(st.sampled_from(["\n", "\r\n"])).join(kept_elements), TOOLS)
    assert (message.content, message.calls) == (content.strip(), calls)


@pytest.mark.parametrize("separator", ["\n", ""])
def test_a_damaged_tag_never_changes_the_arguments(separator):
    elements = write_xml_elements(GREP)
    for index, element in enumerate(elements):
        if not element.startswith("<"):
            continue
        for damaged_element in ["", *(element[:n] + element[n + 1 :] for n in range(len(element)))]:
            text = separator.join([*elements[:index], damaged_element, *elements[index + 1 :]])
            calls = parse_reply(f"Searching.\n{text}", TOOLS).calls
            assert calls, text
            for call in calls:
                is_rejected = call.name != "grep" or not call.arguments.keys() <= GREP.arguments.keys()
                assert is_rejected or call == GREP, text


@pytest.mark.parametrize("text", [write_xml(GREP), write_json(GREP), write_action(GREP, TOOLS)])
def test_a_truncated_call_never_runs_with_partial_arguments(text):
    for length in range(len(text)):
        calls = parse_reply(text[:length], TOOLS, truncated=True).calls
        assert all(call in (GREP, MALFORMED_CALL) for call in calls), text[:length]


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call><function=grep><parameter=pattern>def total</parameter><parameter=path>shop</parameter>"
        "<parameter=after>3</parameter></function></tool_call>",
        "<tool_call>grep<arg_key>pattern</arg_key><arg_value>def total</arg_value><arg_key>path</arg_key>"
        "<arg_value>shop</arg_value><arg_key>after</arg_key><arg_value>3</arg_value></tool_call>",
        re.sub(
            r"<(/?)(?=\w)",
            "<\\1\uff5cDSML\uff5c",
            '<tool_calls>\n<invoke name="grep">\n<parameter name="pattern" string="true">def total</parameter>\n'
            '<parameter name="path" string="true">shop</parameter>\n'
            '<parameter name="after" string="false">3</parameter>\n</invoke>\n</tool_calls>',
        ),
        "<tool_call>\n<function=grep>\n  <parameter=pattern>\n    def total\n  </parameter>\n"
        "  <parameter=path>\n    shop\n  </parameter>\n  <parameter=after>3</parameter>\n</function>\n</tool_call>",
        f"<function=grep>{json.dumps(GREP.arguments)}</function>",
        f"[TOOL_CALLS] [{json.dumps(GREP.model_dump())}]",
        json.dumps({"name": "grep", "parameters": GREP.arguments}),
        json.dumps({"arguments": GREP.arguments, "name": "grep"}) + "\n</tool_call>",
        f"<tool_call>\n{json.dumps({'name': 'grep', 'arguments': json.dumps(GREP.arguments)})}",
        'Action: grep("def total", "shop", after=3\nObservation:\nNo matches.\nAction: glob("*")',
    ],
)
def test_other_call_formats_are_parsed(text):
    message = parse_reply(f"Searching.\n{text}", TOOLS)
    assert (message.content, message.calls) == ("Searching.", [GREP])


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>",
        "<tool_call>\n</tool_call>",
        '<tool_call>\n{"name": "grep", "arguments": {"pattern": "a}\n</tool_call>',
        '<tool_call>{"name": "grep", "arguments": {"pattern": ["a", "b"]}}</tool_call>',
        "<function=grep>\n<parameter=pattern>\ntotal\nI will wait for the result.",
        "<function=grep>\n<parameter=pattern>\na\n</parameter>\n<parameter=pattern>\nb\n</parameter>\n</function>",
        'Action: grep("total", path=shop)',
    ],
)
def test_an_ambiguous_call_is_malformed(text):
    assert parse_reply(text, TOOLS).calls == [MALFORMED_CALL]


def test_arguments_from_a_server_are_checked():
    assert read_json_call("grep", '{"pattern": "\\btotal\\b"}').arguments == {"pattern": r"\btotal\b"}
    assert read_json_call("grep", {"pattern": "total\n<parameter=path>\nshop"}) == MALFORMED_CALL


@given(build_calls(plain_values), writers, st.sampled_from(["", "\n</think>", "\n</think>\n\n"]))
def test_a_call_in_reasoning_runs_unless_it_is_a_draft(call, write_call, closing):
    reasoning = f"I need the source.\n{write_call(call)}"
    expected = create_assistant_message("", "I need the source.").model_copy(update={"calls": [call]})
    assert parse_reply(reasoning + closing, TOOLS, starts_in_reasoning=True) == expected
    assert parse_reply("", TOOLS, reasoning=reasoning) == expected
    assert parse_reply(f"{reasoning}\n</think>\n\ncart.py", TOOLS) == create_assistant_message("cart.py", reasoning)
    assert parse_reply(reasoning, TOOLS, starts_in_reasoning=True, truncated=True) == create_assistant_message(
        "", reasoning
    )


@given(
    st.sampled_from([write_xml(GREP), write_json(GREP), write_action(GREP, TOOLS), "<think>\nx\n</think>", "</think>"]),
    st.sampled_from(["```", "```xml", "~~~", "````text"]),
    st.sampled_from(["", "The format is:\n", "Use `render`:\n\n"]),
    st.sampled_from(["", "\nThat is all."]),
    st.sampled_from(["", "Recall it.\n</think>\n\n", "<think>Recall it.</think>\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_markup_in_a_code_block_is_text(markup, fence, before, after, reasoning, newline):
    answer = f"{before}{fence}\n{markup}\n{fence.rstrip('xmlte')}{after}".replace("\n", newline)
    message = parse_reply(reasoning + answer, TOOLS, text_protocol=True)
    assert message == create_assistant_message(answer, "Recall it." if reasoning else "")
    assert not looks_like_call(message.content)


@pytest.mark.parametrize(
    "answer",
    [
        "It splits on `</think>` and `<tool_call>`.",
        "It looks for the <tool_call> tag, then <function=name> and the </think> tag.",
        "Reasoning is between <think> and </think>, and calls between <tool_call> and </tool_call>.",
        "It removes <think>...</think> from the text.",
        "The separator is '</think>'",
        "For example:\n\n    <tool_call>\n    <function=grep>\n    </think>\n\nThat is all.",
        json.dumps([{"question": "What ends the block?", "answer": "Text such as a</think>b is split."}]),
        '{"name": "checkout", "arguments": {"total": 3}}',
        "Action: dispatch(reset) is logged.",
    ],
)
def test_a_mention_of_markup_is_text(answer):
    assert parse_reply(answer, TOOLS) == create_assistant_message(answer)
    assert parse_reply(f"Recall it.\n</think>\n\n{answer}", TOOLS) == create_assistant_message(answer, "Recall it.")


@given(
    st.lists(
        st.sampled_from(["Maybe 3.", "\n", " `", '5" ', "\n```py\n", '{"a": 1}', "it's", "\n\n    x = 1"]), max_size=5
    ).map("".join),
    st.sampled_from(
        [("<think>", "</think>"), ("", "</think>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]")]
    ),
    st.sampled_from(["4", "`4`", '{"a": "4"}', "```py\n4\n```"]),
)
@settings(max_examples=200)
def test_reasoning_is_never_content(reasoning, tags, answer):
    text = f"{tags[0]}{reasoning}\n{tags[1]}\n\n{answer}"
    assert parse_reply(text) == create_assistant_message(answer, reasoning.strip())


@pytest.mark.parametrize(
    "text",
    [
        "Maybe 3.</think>4",
        "Maybe 3. </think> 4",
        "<think>Maybe 3, or `x</think>4",
        "Maybe 3.\n</think>\nOr 5.\n</think>\n4",
        "<|channel|>analysis<|message|>Maybe 3.<|end|><|start|>assistant<|channel|>final<|message|>4",
    ],
)
def test_only_the_text_after_the_last_closing_tag_is_content(text):
    assert parse_reply(text).content == "4"


FRAGMENTS = [*write_xml_elements(GREP), *"\"'\\)`{}[\n ", "```", "Action: grep(", '{"name": "grep", "arguments": ']
FRAGMENTS += ["<think>", "</think>", "\ud800", '{"arguments": ', "<arg_key>", "1e999"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join), st.booleans(), st.booleans())
def test_any_text_parses_to_a_serializable_message(text, text_protocol, truncated):
    message = parse_reply(text, TOOLS, text_protocol=text_protocol, truncated=truncated)
    assert message.model_validate_json(message.model_dump_json()) == message
    assert message.content in text.replace("\ud800", "")
