"""Tool calls as text: the `Action:` lines of the text protocol, and the XML and JSON blocks of chat templates.

A call with missing delimiters is recovered if it has one interpretation. Others are parsed as `MALFORMED_CALL`,
which the tools answer with an error, so a parse error never changes the arguments of a call.
"""

import json
import math
import re
from collections.abc import Sequence

from pydantic import JsonValue

from .messages import ToolCall, ToolSpec

MALFORMED_CALL = ToolCall(name="", arguments={})
SURROGATE = re.compile("[\ud800-\udfff]")

MARKDOWN_CODE = (
    r"^[ \t>]*+(?:(?:[-*]|\d++\.) )?(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n"
    r"(?:(?![ \t>]*+(?P=fence))[^\n]*+\n)*+[ \t>]*+(?P=fence)[`~]*+[ \t\r]*+$"
    r"|(?<!`)(?P<ticks>`++)(?:[^`\n]++|\n(?![\r\n`]|</?t)|(?!(?P=ticks)(?!`))`++)*+(?P=ticks)"
    r"|(?<=\S)\r?\n\r?\n(?:(?: {4}|\t)[^\n]*+\n?)++"
)
"""A closed fenced block, an inline span or an indented block. Compile it with re.MULTILINE."""

_VENDOR = r"(?:\uff5cDSML\uff5c ?)?"
_BLOCK_NAME = rf"{_VENDOR}(?:tool_call|tool_calls|function_calls|calls(?<=\uff5c calls))"
_BLOCK_OPEN = (
    rf"(?:<{_BLOCK_NAME}>|\[TOOL_CALLS\]|<\|(?:tool_call\w*|python_tag)\|?>|<\uff5ctool\u2581calls?\u2581begin\uff5c>)"
)
_FUNCTION_OPEN = rf"""<{_VENDOR}(?:function|invoke)(?: ?= ?| name=)["']?([\w.-]*+)["' ]?>"""
_PARAMETER_OPEN = rf"""<{_VENDOR}parameter(?: ?= ?| name=)["']?([\w.-]*+)["']?(?: string="\w+")? ?>"""
_PARAMETER_CLOSE = rf"</{_VENDOR}parameter>"
_CALL_CLOSE = rf"</(?:{_VENDOR}(?:function|invoke)|{_BLOCK_NAME})>"
_JSON_OPEN = r'\{\s*+"(?:name"\s*+:\s*+"(?P<json_name>\w++)"\s*+,\s*+"(?:arguments|parameters)"|arguments"\s*+:)'
_TAG = re.compile("|".join([_BLOCK_OPEN, _FUNCTION_OPEN, _PARAMETER_OPEN, _PARAMETER_CLOSE, _CALL_CLOSE]))

ONE_LINE_PARAMETER = rf"{_PARAMETER_OPEN}\r?\n(?P<value>[^\r\n]*+)\r?\n{_PARAMETER_CLOSE}"
"""The form that templates write. Markup in its value is text."""

# A tag in the middle of a sentence starts a call only if the next element of a call follows it.
_CALL_START = re.compile(
    rf"{MARKDOWN_CODE}|(?P<call>^Action: *(?P<action_name>\w++)\(|{_JSON_OPEN}"
    rf"|^[ \t]*+(?:{_BLOCK_OPEN}|{_FUNCTION_OPEN})(?! [a-z]++ )|^[ \t]*+{_PARAMETER_OPEN}"
    rf"|(?:{_BLOCK_OPEN}|{_FUNCTION_OPEN})(?=\w| *+\r?\n| *+[<{{\[])|(?<=[.:>])\s?{_BLOCK_OPEN}\Z)",
    re.MULTILINE,
)
_BLOCK_OPENS = re.compile(rf"(?:\s*+{_BLOCK_OPEN})*+\s*+")
_CALL_CLOSES = re.compile(rf"(?:\s*+{_CALL_CLOSE})++")
_CALL_BOUNDARY = re.compile(rf"(?:{_CALL_CLOSE}\s*+)++|(?={_BLOCK_OPEN})|\Z")
_NEXT_CALL_OR_END = re.compile(rf"\s*+(?:{_BLOCK_OPEN}|{_FUNCTION_OPEN}|\Z)")
_FUNCTION = re.compile(rf"{_FUNCTION_OPEN}|(\w++)(?=\s*+<arg_key>)")
_KEY_VALUE = re.compile(r"\s*+<arg_key>(\w++)</arg_key>\s*+<arg_value>([^\n]*?)</arg_value>")
_ONE_LINE_PARAMETER = re.compile(rf"\s*+{ONE_LINE_PARAMETER}")
_PARAMETER = re.compile(rf"\s*+{_PARAMETER_OPEN}")
_DAMAGED_TAG = re.compile(r"\n\s*+(?:</?|/)?(?:parameter|function)[=>]|\n\s*+</\w*+>?\s*+\Z|</param\w*+>?\s*+\Z")
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_ARGUMENT = re.compile(rf"\s*+(?:(\w++)\s*+=\s*+)?(?:r?({_STRING})|(-?\d{{1,9}}))[ \t]*+,?", re.DOTALL)
_ACTION_END = re.compile(r"\s*+\)|[ \t\r]*+(?:\n(?![ \t])|\Z)")
_JSON_DECODER = json.JSONDecoder(strict=False)


def write_action(call: ToolCall, tools: Sequence[ToolSpec]) -> str:
    first = _get_parameter_names(call.name, tools)[:1]
    arguments = [
        ("" if position == 0 and name in first else f"{name}=") + _write_literal(value)
        for position, (name, value) in enumerate(call.arguments.items())
    ]
    return f"Action: {call.name}({', '.join(arguments)})"


def extract_calls(
    text: str, tools: Sequence[ToolSpec], *, text_protocol: bool = False, truncated: bool = False
) -> tuple[str, list[ToolCall]]:
    """Return the text before the first call, and the calls.

    With `text_protocol`, an `Action:` line that names no tool is a call too. If `truncated`, a call without a closing
    delimiter is malformed, because its last argument may be incomplete.
    """
    start = _find_call(text, 0, tools, text_protocol)
    content = text[: start.start()] if start else text
    calls: list[ToolCall] = []
    while start:
        if start["action_name"]:
            parsed_calls, end = _parse_action(text, start, tools, truncated)
        else:
            parsed_calls, end = _parse_block(text, start.start(), tools, truncated)
        calls += parsed_calls
        previous_start, start = start, _find_call(text, max(end, start.end()), tools, text_protocol)
        # Text after an action is an observation that the model invented, and later actions depend on it.
        if start and previous_start["action_name"] and text[end : start.start()].strip():
            break
    return content, calls


def read_json_call(name: JsonValue, arguments: JsonValue) -> ToolCall:
    """Convert the `name` and `arguments` (an object or its JSON text) of a function call."""
    if isinstance(arguments, str):
        arguments, _ = _decode_json(arguments.strip() or "{}", 0)
    if not isinstance(name, str) or not isinstance(arguments, dict) or not all(map(_is_scalar, arguments.values())):
        return MALFORMED_CALL
    scalars = {}
    for key, value in arguments.items():
        if isinstance(value, str):
            # A server's XML parser leaves the following tags in the value of an unclosed parameter.
            if _DAMAGED_TAG.search(value):
                return MALFORMED_CALL
            # JSON decodes a regular expression's unescaped word boundary as a backspace.
            value = SURROGATE.sub("", value).replace("\b", r"\b")
        scalars[SURROGATE.sub("", key)] = value
    return ToolCall(name=SURROGATE.sub("", name).strip(), arguments=scalars)


def looks_like_call(text: str) -> bool:
    """Return whether `text` starts with an action, or has call markup outside Markdown code."""
    return bool(re.match(r"\s*Action: *\w+\(", text) or _find_call(text, 0, (), text_protocol=False))


def _find_call(text: str, position: int, tools: Sequence[ToolSpec], text_protocol: bool) -> re.Match[str] | None:
    tool_names = {tool.name for tool in tools}
    for match in _CALL_START.finditer(text, position):
        if not match["call"]:
            continue
        if match["action_name"]:
            is_call = text_protocol or match["action_name"] in tool_names
        elif match["call"].startswith("{"):
            value, _ = _decode_json(text, match.start())
            name = match["json_name"] or (value.get("name") if isinstance(value, dict) else None)
            is_call = str(name) in tool_names
        else:
            is_call = True
        if is_call:
            return match
    return None


def _parse_action(
    text: str, start: re.Match[str], tools: Sequence[ToolSpec], truncated: bool
) -> tuple[list[ToolCall], int]:
    names = _get_parameter_names(start["action_name"], tools)
    pairs: list[tuple[str, JsonValue]] = []
    position = start.end()
    while argument := _ARGUMENT.match(text, position):
        name = argument[1] or (names[len(pairs)] if len(pairs) < len(names) else "extra")
        # Other backslashes are kept, because they belong to a regular expression.
        pairs.append((name, re.sub(r"""\\([\\"'])""", r"\1", argument[2][1:-1]) if argument[2] else int(argument[3])))
        position = argument.end()
    end = _ACTION_END.match(text, position)
    if end is None or (truncated and not end[0].endswith(")")):
        return [MALFORMED_CALL], position
    return [_build_call(start["action_name"], pairs, tools)], end.end()


def _parse_block(text: str, position: int, tools: Sequence[ToolSpec], truncated: bool) -> tuple[list[ToolCall], int]:
    position = _skip_pattern(_BLOCK_OPENS, text, position)
    function = _FUNCTION.match(text, position)
    if function is None:
        value, end = _decode_json(text, position)
        if not value:
            return [MALFORMED_CALL], _skip_call(text, position)
        rows = [row if isinstance(row, dict) else {} for row in (value if isinstance(value, list) else [value])]
        return [read_json_call(row.get("name"), row.get("arguments", row.get("parameters"))) for row in rows], end

    name = function[1] or function[2] or ""
    position = _skip_pattern(_BLOCK_OPENS, text, function.end())
    if text.startswith("{", position):
        arguments, end = _decode_json(text, position)
        return [read_json_call(name, arguments)], end
    pairs = []
    while parameter := _parse_parameter(text, position):
        key, value, position = parameter
        pairs.append((key, value))
    if _CALL_CLOSES.match(text, position) or (not truncated and _NEXT_CALL_OR_END.match(text, position)):
        return [_build_call(name, pairs, tools)], position
    # Other text after the last parameter is an argument that lost its tags.
    return [MALFORMED_CALL], _skip_call(text, position)


def _parse_parameter(text: str, position: int) -> tuple[str, str | None, int] | None:
    """Return the name, value and end of the parameter at `position`. The value is None if it is ambiguous."""
    if match := _ONE_LINE_PARAMETER.match(text, position) or _KEY_VALUE.match(text, position):
        return match[1], match[2], match.end()
    opening = _PARAMETER.match(text, position)
    if opening is None:
        return None
    next_tag = _TAG.search(text, opening.end())
    end = next_tag.start() if next_tag else len(text)
    value = text[opening.end() : end]
    is_indented = re.search(r"\n[ \t]++\Z", value)
    value = value.strip() if is_indented else value.strip("\r\n")
    if next_tag and re.fullmatch(_PARAMETER_CLOSE, next_tag[0]):
        is_ambiguous, end = bool(_DAMAGED_TAG.search(value)), next_tag.end()
    else:
        is_ambiguous = not value or any(remnant in value for remnant in ("\n", "</", "parameter>"))
    return opening[1], None if is_ambiguous else value, end


def _build_call(name: str, pairs: Sequence[tuple[str, JsonValue]], tools: Sequence[ToolSpec]) -> ToolCall:
    arguments = dict(pairs)
    if len(arguments) < len(pairs) or None in arguments.values():
        return MALFORMED_CALL
    for parameter in (parameter for tool in tools if tool.name == name for parameter in tool.parameters):
        if isinstance(parameter.default, int) and re.fullmatch(r"-?\d{1,9}", str(arguments.get(parameter.name))):
            arguments[parameter.name] = int(str(arguments[parameter.name]))
    arguments = {key: SURROGATE.sub("", value) if isinstance(value, str) else value for key, value in arguments.items()}
    return ToolCall(name=name, arguments=arguments)


def _skip_pattern(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _skip_call(text: str, position: int) -> int:
    boundary = _CALL_BOUNDARY.search(text, position)
    return boundary.end() if boundary else len(text)


def _decode_json(text: str, position: int) -> tuple[JsonValue, int]:
    try:
        return _JSON_DECODER.raw_decode(text, position)
    except (ValueError, RecursionError):
        return None, position


def _is_scalar(value: JsonValue) -> bool:
    return value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _get_parameter_names(name: str, tools: Sequence[ToolSpec]) -> list[str]:
    return [parameter.name for tool in tools if tool.name == name for parameter in tool.parameters]


def _write_literal(value: JsonValue) -> str:
    if isinstance(value, int):
        return str(value)
    return '"' + re.sub(r"""\\(?=[\\"']|\Z)|\"""", r"\\\g<0>", str(value)) + '"'
