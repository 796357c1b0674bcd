"""The ChatClient interface, which generates the next assistant turn, and its engine and cache implementations."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel, Field

from ...core.errors import ContextLengthError
from ...core.hashing import compute_hash
from ...core.jsonl_cache import JsonlCache
from ...models.chat.messages import Message, ToolSpec
from ...models.chat.renderer import Renderer
from ...models.chat.reply_parser import parse_reply
from ...recipes.model import DEFAULT_MAX_TOKENS, SamplingConfig
from ..generation import Generation, GenerationRequest, TokenGenerator
from .json_output import has_closed_json
from .prompt_usage import is_below_estimate

REPLY_CACHE_VERSION = 2


class ChatResponse(BaseModel):
    message: Message
    generated_tokens: int = 0
    prompt_tokens: int = 0
    cut_off: bool = False
    generation: Generation | None = Field(default=None, exclude=True, repr=False)
    """The token ids as sampled. None for a hosted, scripted or cached reply. It is never serialized."""


class ChatClient(Protocol):
    concurrency: int

    async def generate_reply(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int
    ) -> ChatResponse: ...


class EngineChatClient:
    concurrency = 64

    def __init__(
        self,
        get_engine: Callable[[], TokenGenerator],
        renderer: Renderer,
        sampling: SamplingConfig,
        context_tokens: int,
        return_logprobs: bool = False,
    ) -> None:
        # A callable, so that no weights are loaded if all results are cached.
        self.get_engine = get_engine
        self.renderer, self.sampling, self.context_tokens = renderer, sampling, context_tokens
        self.return_logprobs = return_logprobs

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        prompt = self.renderer.render_prompt(messages, tools)
        remaining_tokens = self.context_tokens - len(prompt)
        if remaining_tokens < min(self.sampling.max_tokens, self.context_tokens // 8):
            raise ContextLengthError
        sampling = self.sampling.model_copy(update={"max_tokens": min(remaining_tokens, self.sampling.max_tokens)})
        request = GenerationRequest(
            prompt, sampling, self.renderer.stop_token_ids, seed, return_logprobs=self.return_logprobs
        )
        generation = await self.get_engine().generate_tokens(request)
        return ChatResponse(
            message=self.renderer.parse_generation(generation.token_ids, tools),
            generated_tokens=len(generation.token_ids),
            prompt_tokens=len(prompt),
            cut_off=generation.finish_reason == "length",
            generation=generation,
        )


class CachedChatClient:
    """Caches each normally finished reply on disk as it arrives, so that it is generated only once."""

    def __init__(self, client: ChatClient, identity: object, directory: Path) -> None:
        self.client, self.concurrency = client, client.concurrency
        self._is_local = isinstance(client, EngineChatClient)
        self._cache = JsonlCache(directory / f"{compute_hash(identity)}-v{REPLY_CACHE_VERSION}.jsonl")
        # A reply that finished within the default limit of version 1 is also valid under a higher limit.
        version_1_names = {compute_hash(identity), compute_hash(_lower_token_limit(identity))}
        self._version_1_caches = [JsonlCache(directory / f"{name}.jsonl") for name in sorted(version_1_names)]
        self.token_count = 0
        """Total prompt and reply tokens of all returned replies, including cache hits."""

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        key = compute_hash(messages, tools, seed)
        if key in self._cache.entries:
            reply = ChatResponse.model_validate(self._cache.entries[key])
        elif (reply := self._read_version_1_reply(key, messages)) is None:
            reply = await self.client.generate_reply(messages, tools, seed)
            # A local engine is seeded and its limit is in `identity`, so it would repeat a truncated reply.
            if self._is_local or _is_finished(reply):
                self._cache.write_entry(key, reply)
        self.token_count += reply.prompt_tokens + reply.generated_tokens
        return reply

    def _read_version_1_reply(self, key: str, messages: Sequence[Message]) -> ChatResponse | None:
        """Return the entry for `key` in a version 1 cache, which stored every reply and no finish reason."""
        for entry in filter(None, (cache.entries.get(key) for cache in self._version_1_caches)):
            reply = ChatResponse.model_validate(entry)
            if not reply.message.calls:
                reply.message = parse_reply(reply.message.content, reasoning=reply.message.reasoning)
            # Every cached request to an endpoint asks for JSON, so an aborted reply has none, or unclosed JSON.
            is_intact = has_closed_json(reply.message.content) and not is_below_estimate(messages, reply.prompt_tokens)
            if _is_finished(reply) and (self._is_local or is_intact):
                return reply
        return None


def _is_finished(reply: ChatResponse) -> bool:
    return not reply.cut_off and bool(reply.message.content or reply.message.calls)


def _lower_token_limit(identity: object) -> object:
    """Return `identity` with at most DEFAULT_MAX_TOKENS as the limit of each chat model config in it."""
    if isinstance(identity, tuple):
        return tuple(map(_lower_token_limit, identity))
    if isinstance(identity, dict) and "sampling" in identity:
        max_tokens = min(identity["sampling"]["max_tokens"], DEFAULT_MAX_TOKENS)
        return identity | {"sampling": identity["sampling"] | {"max_tokens": max_tokens}}
    return identity
