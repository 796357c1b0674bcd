"""The variant of the chat completions API that an endpoint accepts, learned from its responses.

A proxy hides the provider's host name, so the request changes when the server's error names the invalid field.
"""

import re
from collections.abc import Sequence

from pydantic import JsonValue

from ...core.console import log_info
from ...core.io import JsonObject
from ...models.chat.messages import Message, ToolSpec, convert_to_openai_messages
from ...models.chat.renderer import convert_to_text_protocol
from ...recipes.model import ChatModelConfig
from .openai_schema import ResponseMessage

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
MIN_OUTPUT_LIMIT = 1024
_OPTIONAL_FIELDS = ("temperature", "top_p", "top_k", "presence_penalty", "seed")
_OPENAI_REASONING_MODEL = re.compile(r"(^|/)(o\d|gpt-[5-9])")
_UNSUPPORTED = re.compile(r"unsupported|not? support|unknown|unrecognized|not (permitted|allowed)|deprecated", re.I)
_TOOLS_UNSUPPORTED = re.compile(r"enable-auto-tool-choice|--jinja|support tool|tools?\b.*\bnot supported", re.I)
_LIMIT_TOO_LARGE = re.compile(r"too large|range|less than|greater than|exceed|at most|maximum", re.I)
_CONTEXT_LENGTH = re.compile(r"(?:context length is|max_model_len)\D{0,20}(\d{1,9})")


def is_limit_over_context(error_text: str) -> bool:
    """Return whether `error_text` says that the prompt and the token limit together exceed the context."""
    names_context = re.search(r"context[ _](length|limit|window|size)|max_model_len", error_text, re.I)
    return bool(names_context and re.search(r"requested|max_(completion_)?tokens", error_text))


def get_message_rows(body: JsonObject) -> list[JsonObject]:
    return _get_objects(body, "messages")


def _get_objects(parent: JsonObject, key: str) -> list[JsonObject]:
    """Return the objects in the array `parent[key]`, which may be absent."""
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


class Dialect:
    def __init__(self, config: ChatModelConfig) -> None:
        self._config = config
        is_openai_reasoning_model = _OPENAI_REASONING_MODEL.search(config.model)
        # Ollama and DeepSeek ignore max_completion_tokens without an error, so it can't be the default.
        self._limit_field = "max_completion_tokens" if is_openai_reasoning_model else "max_tokens"
        self._output_limit = config.sampling.max_tokens
        self._context_length: int | None = None
        self._rejected_fields: set[str] = set()
        self._reasoning_field = "reasoning_content"
        self._requires_reasoning = False
        self.text_protocol = False
        """Whether tools are described in the system prompt, because the server can't take them in `tools`."""

    def build_request(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int, text_protocol: bool
    ) -> JsonObject:
        """Return the body of a chat completion request."""
        if text_protocol:
            messages, tools = convert_to_text_protocol(messages, tools), ()
        sampling, extra_body = self._config.sampling, self._config.extra_body
        # Servers reject unknown fields, so neutral values are omitted.
        body = sampling.model_dump(exclude_defaults=True, exclude={"max_tokens"})
        body |= {"temperature": sampling.temperature, "seed": seed}
        body = {name: value for name, value in body.items() if name not in self._rejected_fields}
        exceeds_context = self._context_length is not None and self._output_limit >= self._context_length
        if not exceeds_context and extra_body.keys().isdisjoint(LIMIT_FIELDS):
            body[self._limit_field] = self._output_limit
        body |= {
            "model": self._config.model,
            "messages": [self._convert_row(row) for row in convert_to_openai_messages(messages)],
        }
        body |= {"tools": [tool.get_schema() for tool in tools] or None} | extra_body
        return {name: value for name, value in body.items() if value is not None}

    def record_message(self, message: ResponseMessage) -> None:
        """Send reasoning back in the field in which the response `message` has it."""
        if message.reasoning_content is not None:
            self._reasoning_field, self._requires_reasoning = "reasoning_content", True
        elif "reasoning" in message.model_fields_set and not self._requires_reasoning:
            self._reasoning_field = "reasoning"

    def record_error(self, error_text: str, body: JsonObject) -> None:
        """Change later requests to avoid the error `error_text`, with which the server rejected `body`."""
        words = set(re.findall(r"\w+", error_text))
        limit_field = next((field for field in LIMIT_FIELDS if field in body), None)
        if is_limit_over_context(error_text):
            if context_length := _CONTEXT_LENGTH.search(error_text):
                self._context_length = int(context_length[1])
        elif "tools" in body and _TOOLS_UNSUPPORTED.search(error_text):
            self.enable_text_protocol()
        elif "reasoning_content" in words and re.search(r"passed back|missing|required", error_text, re.I):
            self._reasoning_field, self._requires_reasoning = "reasoning_content", True
        elif self._reasoning_field in words and any(self._reasoning_field in row for row in get_message_rows(body)):
            self._rejected_fields.add(self._reasoning_field)
        elif _UNSUPPORTED.search(error_text):
            if limit_field in words:
                self._limit_field = next(field for field in LIMIT_FIELDS if field != limit_field)
            for field in sorted(words.intersection(_OPTIONAL_FIELDS, body) - self._rejected_fields):
                self._rejected_fields.add(field)
                log_info(f"{self._config.model} rejects {field}={body[field]}, so the server's default applies.")
        elif limit_field and not words.isdisjoint(LIMIT_FIELDS) and _LIMIT_TOO_LARGE.search(error_text):
            self._lower_output_limit(body[limit_field], words)

    def enable_text_protocol(self) -> None:
        if not self.text_protocol:
            log_info(f"{self._config.model} accepts no native tools at this endpoint, so it uses the text protocol.")
        self.text_protocol = True

    def _lower_output_limit(self, rejected_limit: JsonValue, error_words: set[str]) -> None:
        if not isinstance(rejected_limit, int):
            return
        candidate_limits = [int(word) for word in error_words if re.fullmatch(r"[0-9]{1,9}", word)]
        limit = max(
            (candidate for candidate in candidate_limits if MIN_OUTPUT_LIMIT <= candidate < rejected_limit),
            default=rejected_limit // 2,
        )
        if MIN_OUTPUT_LIMIT <= limit < self._output_limit:
            self._output_limit = limit
            log_info(f"{self._config.model} rejects max_tokens={rejected_limit}, so its limit is {limit}.")

    def _convert_row(self, row: JsonObject) -> JsonObject:
        reasoning = row.pop("reasoning_content", "")
        # DeepSeek requires the field in every assistant message of a tool loop, even if it is empty.
        has_reasoning_field = reasoning or (self._requires_reasoning and row["role"] == "assistant")
        if has_reasoning_field and self._reasoning_field not in self._rejected_fields:
            row[self._reasoning_field] = reasoning
        for call in _get_objects(row, "tool_calls"):
            function = call["function"]
            # OpenAI validates the names in the history, which include those of malformed calls.
            if isinstance(function, dict) and not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", str(function["name"])):
                function["name"] = "malformed_call"
        return row
