"""Converts messages to token ids and loss masks, and sampled ids to messages, for training and inference."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import TemplateError
from pydantic import JsonValue
from tokenizers import Tokenizer

from ...core.errors import ModelError
from ...core.io import JsonObject
from ...core.templates import TemplateLoader
from .messages import Message, ToolCall, ToolSpec, create_assistant_message, create_user_message
from .reply_parser import opens_reasoning, parse_reply
from .tool_calls import SURROGATE, write_action

if TYPE_CHECKING:
    from transformers import TokenizersBackend

PROMPTS = TemplateLoader(__file__)

# A lone surrogate is in no valid text. It marks positions that the template and the tokenizer must not modify.
_SENTINEL = "\ud800"


class TokenizedSequence(NamedTuple):
    ids: list[int]
    mask: list[bool]
    """True for the tokens that the model is trained to write."""


class Renderer:
    def __init__(
        self,
        tokenizer: "TokenizersBackend",
        protocol: str = "auto",
        thinking: bool = True,
        *,
        eos_token_ids: Iterable[int] = (),
    ) -> None:
        """`eos_token_ids` are stop ids in addition to the template's end of turn and the tokenizer's EOS."""
        if not tokenizer.chat_template:
            raise ModelError(f"{tokenizer.name_or_path} has no chat template. Name an instruct or chat model.")
        self.tokenizer = tokenizer
        added_tokens = {token.content: token_id for token_id, token in tokenizer.added_tokens_decoder.items()}
        # Some tokenizers have added tokens for runs of whitespace, which are ordinary text.
        self._special_token_ids = {
            name: token_id for name, token_id in added_tokens.items() if name.replace("\u2581", "").strip()
        }
        self._special_tokens_by_id = {token_id: name for name, token_id in self._special_token_ids.items()}
        names = sorted(self._special_token_ids, key=len, reverse=True)
        self._special_token_pattern = re.compile("(" + "|".join(map(re.escape, names)) + ")")
        backend_config = json.loads(tokenizer.backend_tokenizer.to_str())
        self._plain_tokenizer = Tokenizer.from_str(
            json.dumps(backend_config | {"added_tokens": [], "truncation": None, "padding": None})
        )
        # A system prompt recurs in each conversation, and every message in each later turn.
        self._encode_piece_cached = lru_cache(maxsize=1024)(self._encode_piece)
        self._needs_context = False

        question, answer = create_user_message("?"), create_assistant_message("!")
        call = Message(role="assistant", content="", calls=[ToolCall(name="probe", arguments={})])
        self.native, self._has_system_role, self._allows_repeated_roles = True, True, True
        has_calls = "<tool_call>" in self._render_probe([question, call])
        # Some templates reject a system message, and some render it only while a user message is the last one.
        self._has_system_role = "probe" in self._render_probe(
            [Message(role="system", content="probe"), question, answer]
        )
        self._allows_repeated_roles = bool(self._render_probe([question, question, answer]))
        if protocol == "native" and not has_calls:
            raise ModelError("This model's chat template has no <tool_call> blocks. Set harness.protocol=text.")
        self.native = has_calls and protocol != "text"
        self.can_think = self._render_messages([create_user_message("?")], (), True) != self._render_messages(
            [create_user_message("?")], (), False
        )
        self.thinking = thinking and self.can_think
        # Some templates open a reasoning block whatever `enable_thinking` is.
        self._starts_in_reasoning = opens_reasoning(
            self._render_messages([create_user_message("?")], (), self.thinking)
        )

        ending = self._render_messages(
            [create_user_message("?"), create_assistant_message("probe")], (), False, prompt=False
        ).rpartition("probe")[2]
        end = self._special_token_pattern.search(ending)
        if end is None:
            raise ModelError("This model's chat template ends the assistant's turn with no special token.")
        self._end_of_turn = end[0]
        stop_ids = (self._special_token_ids[end[0]], tokenizer.eos_token_id, *eos_token_ids)
        self.stop_token_ids = frozenset(token_id for token_id in stop_ids if isinstance(token_id, int))

        # SentencePiece adds a leading space, or strips whitespace, depending on the preceding special token.
        sample = self._render_messages([create_user_message("a\n\n    b"), answer, question], (), False)
        stock_ids = tokenizer.encode(sample, add_special_tokens=False)
        self._needs_context = (
            len(self._special_token_ids) < len(added_tokens) or self._encode_rendered_text(sample) != stock_ids
        )

    def encode_text(self, text: str) -> list[int]:
        """Encode plain text, in which nothing counts as a special token."""
        return self._plain_tokenizer.encode(SURROGATE.sub("", text), add_special_tokens=False).ids

    def decode_tokens(self, ids: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(list(ids), skip_special_tokens=False)

    def render_prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> list[int]:
        return self._encode_rendered_text(self._render_messages(messages, tools, self.thinking))

    def render_training_sequences(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()
    ) -> list[TokenizedSequence]:
        """Return each assistant turn after the prompt that it is sampled from. Turns that nest share a sequence."""
        sequences: list[TokenizedSequence] = []
        for index, message in enumerate(messages):
            if message.role != "assistant":
                continue
            # A turn with no reasoning is shown with thinking off, so the model is not trained to skip reasoning.
            thinking = self.can_think and bool(message.reasoning.strip())
            prompt_text = self._render_messages(messages[:index], tools, thinking)
            turn_text = self._render_messages(messages[: index + 1], tools, thinking, prompt=False)
            if not turn_text.startswith(prompt_text):
                raise ModelError("This model's chat template rewrites a turn's prompt, so it can't be trained.")
            prompt = self._encode_rendered_text(prompt_text)
            target_text = turn_text[len(prompt_text) : turn_text.rindex(self._end_of_turn)] + self._end_of_turn
            last_special_token = next(
                (
                    self._special_tokens_by_id[token_id]
                    for token_id in reversed(prompt)
                    if token_id in self._special_tokens_by_id
                ),
                "",
            )
            target = self._encode_rendered_text(target_text, last_special_token)
            extends_previous = sequences and prompt[: len(sequences[-1].ids)] == sequences[-1].ids
            mask = sequences.pop().mask if extends_previous else []
            mask = mask + [False] * (len(prompt) - len(mask)) + [message.is_target] * len(target)
            sequences.append(TokenizedSequence(prompt + target, mask))
        return [sequence for sequence in sequences if any(sequence.mask)]

    def parse_generation(self, ids: Sequence[int], tools: Sequence[ToolSpec] = ()) -> Message:
        text_ids = takewhile(lambda token_id: token_id not in self.stop_token_ids, ids)
        text = "".join(
            "".join(self._special_tokens_by_id[token_id] for token_id in run)
            if is_special
            else self._escape_special_tokens(self.decode_tokens(list(run)))
            for is_special, run in groupby(text_ids, self._special_tokens_by_id.__contains__)
        )
        return parse_reply(
            text,
            tools,
            starts_in_reasoning=self._starts_in_reasoning,
            text_protocol=not self.native,
            truncated=self.stop_token_ids.isdisjoint(ids),
        )

    def _render_messages(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], thinking: bool, prompt: bool = True
    ) -> str:
        if not self.native:
            messages = convert_to_text_protocol(messages, tools)
        # transformers annotates a row's values as strings, and accepts nested tool calls.
        rows: list[Any] = list(map(self._convert_to_template_row, self._merge_unsupported_roles(messages)))
        schemas: list[Any] = [_map_text(tool.get_schema(), self._escape_special_tokens) for tool in tools]
        text = self.tokenizer.apply_chat_template(
            rows,
            tools=schemas if tools and self.native else None,
            add_generation_prompt=prompt,
            enable_thinking=thinking,
            tokenize=False,
        )
        assert isinstance(text, str)
        return text

    def _render_probe(self, messages: Sequence[Message]) -> str:
        """Return the rendered `messages`, or an empty string if the template rejects them."""
        try:
            return self._render_messages(messages, (), thinking=False, prompt=False)
        except TemplateError:
            return ""

    def _merge_unsupported_roles(self, messages: Sequence[Message]) -> list[Message]:
        """Turn a system message into user text, and join consecutive user messages, if the template needs that."""
        merged: list[Message] = []
        for message in messages:
            if message.role == "system" and not self._has_system_role:
                message = create_user_message(message.content)
            must_join = not (self._has_system_role and self._allows_repeated_roles)
            if must_join and merged and merged[-1].role == message.role == "user":
                message = create_user_message(f"{merged.pop().content}\n\n{message.content}")
            merged.append(message)
        return merged

    def _convert_to_template_row(self, message: Message) -> JsonObject:
        content = self._escape_special_tokens(message.content)
        row: JsonObject = {"role": message.role, "content": content}
        if message.role in ("tool", "nudge"):
            # As a user message, a nudge would erase earlier reasoning. The sentinels keep indentation from `trim`.
            row = {"role": "tool", "content": _SENTINEL + content + _SENTINEL}
        if message.role == "assistant":
            row["reasoning_content"] = self._escape_special_tokens(message.reasoning)
        if message.calls:
            row["tool_calls"] = [
                {"type": "function", "function": _map_text(call.model_dump(), self._escape_special_tokens)}
                for call in message.calls
            ]
        return row

    def _escape_special_tokens(self, text: str) -> str:
        return self._special_token_pattern.sub(lambda match: match[0][0] + _SENTINEL + match[0][1:], text)

    def _encode_rendered_text(self, rendered: str, previous_special_token: str = "") -> list[int]:
        """Encode `rendered`, which follows the special token `previous_special_token` if one is given."""
        ids = []
        for position, piece in enumerate(self._special_token_pattern.split(rendered)):
            if position % 2:
                ids.append(self._special_token_ids[piece])
                previous_special_token = piece
            else:
                ids += self._encode_piece_cached(piece, previous_special_token if self._needs_context else None)
        return ids

    def _encode_piece(self, piece: str, previous_special_token: str | None) -> list[int]:
        """Encode the text between two special tokens, in the context of `previous_special_token` if not None."""
        text = SURROGATE.sub("", piece)
        if previous_special_token is None or self._special_token_pattern.search(text):
            return self.encode_text(text)
        ids = self.tokenizer.encode(previous_special_token + text, add_special_tokens=False, verbose=False)
        return ids[1:] if previous_special_token else ids


def convert_to_text_protocol(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    """Return `messages` with `tools` in the system prompt, calls as `Action:` lines and results as user messages."""
    converted = []
    for message in messages:
        content = "\n".join(filter(None, [message.content, *(write_action(call, tools) for call in message.calls)]))
        if message.role == "tool":
            content = f"Observation:\n{content}"
        role = "user" if message.role in ("tool", "nudge") else message.role
        converted.append(Message(role=role, content=content, reasoning=message.reasoning))
    if tools:
        system_prompt = converted.pop(0).content + "\n" if converted[0].role == "system" else ""
        converted.insert(
            0, Message(role="system", content=system_prompt + PROMPTS.render_template("text_tools", tools=tools))
        )
    return converted


def _map_text(value: JsonValue, transform: Callable[[str], str]) -> JsonValue:
    if isinstance(value, dict):
        return {transform(key): _map_text(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, transform) for item in value]
    return transform(value) if isinstance(value, str) else value
