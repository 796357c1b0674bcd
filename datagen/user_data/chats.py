"""Converts a row in the OpenAI, ShareGPT, Alpaca or prompt-completion format to a Conversation."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise

from pydantic import JsonValue

from ...core.errors import DataError
from ...core.io import JsonObject
from ...environments.conversation import Conversation
from ...models.chat.messages import Message, ToolCall
from .columns import normalize_value

_ROLE_ALIASES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "model", "function_call"),
    "tool": ("tool", "function", "observation", "function_response"),
}
_TEXT_PART_TYPES = ("text", "input_text", "output_text")
_THINK_BLOCK = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)


def has_chat_columns(fields: JsonObject) -> bool:
    return "messages" in fields or "prompt" in fields or fields.keys() >= {"input", "completion"}


def parse_chat(fields: JsonObject) -> Conversation:
    """Return the chat in `fields`, whose keys are canonical column names. It need not have an assistant turn."""
    turns = _parse_objects(fields["messages"], "messages") if "messages" in fields else _build_turns(fields)
    messages: list[Message] = []
    for turn in _sort_tool_results(turns):
        message = _parse_message(turn)
        if message.calls and not message.content and messages and messages[-1].role == "assistant":
            # ShareGPT has one turn for the text, and one for each call.
            message = messages[-1].model_copy(update={"calls": messages.pop().calls + message.calls})
        if message.role != "system" or message.content.strip():
            messages.append(message)
    if "system" in fields and not (messages and messages[0].role == "system"):
        messages.insert(0, Message(role="system", content=parse_text(fields["system"])))
    _check_turn_order(messages)
    tool_schemas = [_parse_tool_schema(tool) for tool in _parse_objects(fields.get("tools", []), "tools")]
    return Conversation(messages=messages, tool_schemas=tool_schemas)


def parse_text(content: JsonValue) -> str:
    """Return a string unchanged, content parts concatenated, and any other value as JSON."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list) or not all(isinstance(part, dict) and "type" in part for part in content):
        return json.dumps(content, ensure_ascii=False)
    texts = []
    for part in _parse_objects(content, "content"):
        if part["type"] not in _TEXT_PART_TYPES or not isinstance(text := part.get("text"), str):
            raise DataError(f"a content part of type {part['type']!r} has no `text`. Only text parts are supported.")
        texts.append(text)
    return "".join(texts)


def _build_turns(fields: JsonObject) -> list[JsonObject]:
    turns: list[JsonObject] = []
    history = _decode_json(fields.get("history", []), "history")
    for pair in history if isinstance(history, list) else [history]:
        if not isinstance(pair, list) or len(pair) != 2:
            raise DataError("`history` must be a list of [prompt, completion] pairs.")
        turns += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
    if _is_turn_list(fields.get("prompt")):
        # As in TRL, only the completion of a conversational pair is a target.
        turns += [turn | {"weight": 0} for turn in _parse_objects(fields["prompt"], "prompt")]
    else:
        texts = (parse_text(fields[name]) for name in ("prompt", "input") if name in fields)
        turns.append({"role": "user", "content": "\n\n".join(texts)})
    if _is_turn_list(fields.get("completion")):
        turns += _parse_objects(fields["completion"], "completion")
    elif "completion" in fields:
        turns.append({"role": "assistant", "content": fields["completion"]})
    return turns


def _is_turn_list(value: JsonValue) -> bool:
    return isinstance(value, list) and any(isinstance(turn, dict) and turn.keys() & {"role", "from"} for turn in value)


def _sort_tool_results(turns: Sequence[JsonObject]) -> list[JsonObject]:
    """Order the results of parallel calls as their calls, because a Message has no call id."""
    sorted_turns = list(turns)
    for index, turn in enumerate(turns):
        call_ids = [str(call.get("id")) for call in _parse_objects(turn.get("tool_calls") or [], "tool_calls")]
        result_slice = slice(index + 1, index + 1 + len(call_ids))
        results_by_id = {str(result.get("tool_call_id", "")): result for result in turns[result_slice]}
        if sorted(results_by_id) == sorted(call_ids):
            sorted_turns[result_slice] = [results_by_id[call_id] for call_id in call_ids]
    return sorted_turns


def _parse_message(turn: JsonObject) -> Message:
    role_name = str(turn.get("role", turn.get("from", ""))).strip().lower()
    role = next((role for role, aliases in _ROLE_ALIASES.items() if role_name in aliases), None)
    if role is None:
        raise DataError(f"a message has the role {role_name[:40]!r}. The roles are {', '.join(_ROLE_ALIASES)}.")
    content = turn.get("content", turn.get("value", ""))
    if role != "assistant":
        return Message.model_validate({"role": role, "content": parse_text(content)})
    calls = turn.get("tool_calls") or turn.get("function_call") or []
    if role_name == "function_call":
        calls, content = content, ""
    text = parse_text(content)
    reasoning = parse_text(turn.get("reasoning_content") or turn.get("reasoning") or turn.get("thinking") or "")
    if not reasoning and (think_block := _THINK_BLOCK.match(text)):
        reasoning, text = think_block[1], text[think_block.end() :]
    return Message(
        role="assistant",
        content=text,
        reasoning=reasoning.strip(),
        calls=[_parse_call(call) for call in _parse_objects(calls, "tool_calls")],
        is_target=turn.get("weight") != 0,
    )


def _parse_call(call: JsonObject) -> ToolCall:
    name, function = _get_function(call, "tool call")
    arguments = _decode_json(function.get("arguments") or {}, "arguments")
    if not isinstance(arguments, dict):
        raise DataError(f"the `arguments` of the call to {name} must be a JSON object.")
    return ToolCall(name=name, arguments=arguments)


def _parse_tool_schema(tool: JsonObject) -> JsonObject:
    name, function = _get_function(tool, "tool")
    function = {key: value for key, value in function.items() if key != "type"}
    if "parameters" in function:
        parameters = function["parameters"] = _decode_json(function["parameters"], "parameters")
        if not isinstance(parameters, dict) or not isinstance(parameters.get("properties", {}), dict):
            raise DataError(f"the `parameters` of the tool {name} must be the JSON Schema of an object.")
    return {"type": "function", "function": function}


def _get_function(item: JsonObject, label: str) -> tuple[str, JsonObject]:
    """Return the name and the fields of a call or a tool, with or without OpenAI's `function` wrapper."""
    function = item.get("function", item)
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
        raise DataError(f"a {label} has no `name`.")
    return name, function


def _check_turn_order(messages: Sequence[Message]) -> None:
    if next((message.role for message in messages if message.role != "system"), None) != "user":
        raise DataError("the first message, apart from a system message, must be the user's.")
    for message in messages:
        if message.role != "tool" and not message.content.strip() and not message.calls:
            raise DataError(f"a message with the role {message.role} is empty.")
    pending_call_count = 0
    for previous, message in pairwise(messages):
        pending_call_count = pending_call_count - 1 if previous.role == "tool" else len(previous.calls)
        if message.role == "system":
            raise DataError("only the first message may be a system message.")
        if message.role == "tool" and not pending_call_count:
            raise DataError("a tool result has no tool call before it.")
        if message.role == previous.role == "assistant":
            raise DataError("two assistant messages are adjacent.")


def _parse_objects(value: JsonValue, field_name: str) -> list[JsonObject]:
    """Return `value`, which is one object or a list of them and may be encoded as JSON, as a list."""
    value = _decode_json(value, field_name)
    items = [_decode_json(item, field_name) for item in (value if isinstance(value, list) else [value])]
    objects = [item for item in items if isinstance(item, dict)]
    if len(objects) < len(items):
        raise DataError(f"`{field_name}` must be a list of objects.")
    return objects


def _decode_json(value: JsonValue, field_name: str) -> JsonValue:
    if not isinstance(value, str):
        return value
    try:
        return normalize_value(json.loads(value))
    except ValueError as error:
        raise DataError(f"`{field_name}` has text that is not valid JSON ({error}).") from error
