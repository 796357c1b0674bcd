"""The format of all training data except raw text."""

from dataclasses import dataclass, field

from pydantic import BaseModel, Field

from ..agent.loop import build_initial_messages
from ..core.fields import omit_if_default
from ..core.io import JsonObject
from ..models.chat.messages import Message, Parameter, ToolSpec, convert_to_openai_messages, create_assistant_message
from .scorers.short_answer import format_answer, has_short_answer
from .task import Task
from .tools.base import CorpusToolset
from .tools.registry import TOOL_IDS, TOOLS_BY_ID


@dataclass(frozen=True)
class SchemaToolSpec(ToolSpec):
    """A tool of a user's chat. The chat template receives its schema unchanged."""

    schema: JsonObject = field(hash=False)

    @classmethod
    def from_schema(cls, schema: JsonObject) -> "SchemaToolSpec":
        function = _get_object(schema, "function")
        parameter_names = _get_object(_get_object(function, "parameters"), "properties")
        parameters = tuple(Parameter(name, "") for name in parameter_names)
        return cls(str(function["name"]), str(function.get("description", "")), parameters, schema)

    def get_schema(self) -> JsonObject:
        return self.schema


def _get_object(parent: JsonObject, key: str) -> JsonObject:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


class Conversation(BaseModel):
    messages: list[Message]
    tool_names: list[str] = Field(default_factory=list)
    tool_schemas: list[JsonObject] = omit_if_default([])
    """The tools of a user's chat, in the OpenAI format."""
    kind: str = ""
    fact: str = ""
    """The `Task.fact` hash of the task that the conversation answers."""
    symbol: str = omit_if_default("")
    """The qualified name of the definition that the conversation is about."""
    path: str = omit_if_default("")
    """The file that it is about."""
    teacher_sees: list[Message] = Field(default_factory=list)
    """In context distillation, the teacher's input, which replaces `messages`."""

    @classmethod
    def from_closed_book_task(cls, corpus_name: str, task: Task, system_prompt: str | None = None) -> "Conversation":
        """Build a conversation in the prompt format of the exam's `direct` budget."""
        answer_slot = has_short_answer(task)
        answer = format_answer(task.answer) if answer_slot else task.answer
        messages = [
            *build_initial_messages(corpus_name, task.question, answer_slot=answer_slot, system_prompt=system_prompt),
            create_assistant_message(answer, task.reasoning),
        ]
        return cls(messages=messages, kind=task.kind)

    @classmethod
    def from_episode(cls, messages: list[Message], tools: CorpusToolset | None, task: Task) -> "Conversation":
        names = [TOOL_IDS[tool] for tool in tools.tools] if tools else []
        path = task.source.path if task.source else ""
        return cls(messages=messages, tool_names=names, kind=task.kind, fact=task.fact, symbol=task.symbol, path=path)

    @property
    def tools(self) -> list[ToolSpec]:
        return [*(TOOLS_BY_ID[name] for name in self.tool_names), *map(SchemaToolSpec.from_schema, self.tool_schemas)]

    def to_openai_format(self) -> dict[str, object]:
        return {"messages": [{"reasoning_content": ""} | row for row in convert_to_openai_messages(self.messages)]}
