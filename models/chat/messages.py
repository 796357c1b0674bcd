"""Messages and tool specifications, independent of any chat template."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, JsonValue

from ...core.fields import omit_if_default
from ...core.hashing import compute_hash
from ...core.io import JsonObject


class ToolCall(BaseModel, frozen=True):
    name: str
    arguments: Mapping[str, JsonValue]


class Message(BaseModel, frozen=True):
    role: Literal["system", "user", "assistant", "tool", "nudge"]
    """A nudge is a message from the harness in the middle of an episode."""
    content: str
    reasoning: str = ""
    calls: list[ToolCall] = Field(default_factory=list)
    is_target: bool = omit_if_default(True)
    """False excludes an assistant turn from the loss, such as a deliberate error in a demonstration."""


class Parameter(NamedTuple):
    name: str
    description: str
    default: str | int | None = None
    """None marks a required string."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: tuple[Parameter, ...]

    def get_schema(self) -> JsonObject:
        properties: JsonObject = {
            name: {"type": "integer" if isinstance(default, int) else "string", "description": description}
            for name, description, default in self.parameters
        }
        required: list[JsonValue] = [parameter.name for parameter in self.parameters if parameter.default is None]
        parameters: JsonObject = {"type": "object", "properties": properties, "required": required}
        function: JsonObject = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


def create_user_message(content: str) -> Message:
    return Message(role="user", content=content)


def create_assistant_message(content: str, reasoning: str = "") -> Message:
    return Message(role="assistant", content=content, reasoning=reasoning)


def iter_tool_results(messages: Sequence[Message]) -> Iterator[tuple[ToolCall, str]]:
    """Yield each call that was run, with its output."""
    for index, message in enumerate(messages):
        results = messages[index + 1 : index + 1 + len(message.calls)]
        for call, result in zip(message.calls, results, strict=False):
            if result.role == "tool":
                yield call, result.content


def hash_tool_results(messages: Sequence[Message]) -> list[str]:
    """Return a hash of each call with its output. A repeated hash means that the agent made no progress."""
    return [compute_hash(*tool_result) for tool_result in iter_tool_results(messages)]


def convert_to_openai_messages(messages: Sequence[Message]) -> list[JsonObject]:
    """Return `messages` in the OpenAI chat format."""
    rows, pending_call_ids = [], []
    for index, message in enumerate(messages):
        row: JsonObject = {"role": "user" if message.role == "nudge" else message.role, "content": message.content}
        if message.role == "tool":
            row["tool_call_id"] = pending_call_ids.pop(0)
        if message.calls:
            pending_call_ids = [f"call{index:03}{call_index:02}" for call_index in range(len(message.calls))]
            row["tool_calls"] = [
                {
                    "id": call_id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                }
                for call_id, call in zip(pending_call_ids, message.calls, strict=True)
            ]
        if message.reasoning:
            row["reasoning_content"] = message.reasoning
        rows.append(row)
    return rows
