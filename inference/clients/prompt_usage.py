"""Finds `usage.prompt_tokens` counts that suggest that the server truncated the prompt, as Ollama does."""

import re
from collections.abc import Sequence

from ...core.hashing import compute_hash
from ...models.chat.messages import Message

MIN_CONTEXT_TOKENS = 256
"""No server has a smaller context, so a lower count is a placeholder or excludes a cached prefix."""
CONTEXT_GRANULARITY = 1024
CONTEXT_TOLERANCE = 4
# Runs of letters, of digits, and of punctuation that no letter follows. BPE tokenizers don't merge across them.
_PRETOKEN = re.compile(r"[^\W\d_]++|\d++|[^\w\s]++(?![^\W\d])")


def estimate_min_tokens(messages: Sequence[Message]) -> int:
    """Return a lower bound on the token count of the content of `messages`, without a tokenizer."""
    return sum(len(_PRETOKEN.findall(message.content)) for message in messages)


def is_below_estimate(messages: Sequence[Message], prompt_tokens: int) -> bool:
    return MIN_CONTEXT_TOKENS <= prompt_tokens < estimate_min_tokens(messages)


class PromptUsageMonitor:
    def __init__(self) -> None:
        self._token_count_by_prompt_hash: dict[str, int] = {}
        self._max_prompt_tokens = 0

    def record_usage(self, messages: Sequence[Message], prompt_tokens: int) -> None:
        """Record the count of a prompt that was not truncated."""
        self._token_count_by_prompt_hash[compute_hash(messages)] = prompt_tokens
        self._max_prompt_tokens = max(self._max_prompt_tokens, prompt_tokens)

    def is_suspect(self, messages: Sequence[Message], prompt_tokens: int) -> bool:
        """Return whether `prompt_tokens` is too low for `messages`, or equals a typical context length."""
        remainder = prompt_tokens % CONTEXT_GRANULARITY
        distance = min(remainder, CONTEXT_GRANULARITY - remainder)
        is_context_length = distance <= CONTEXT_TOLERANCE and prompt_tokens >= self._max_prompt_tokens
        return prompt_tokens >= MIN_CONTEXT_TOKENS and (
            is_context_length
            or is_below_estimate(messages, prompt_tokens)
            or self._has_dropped_turns(messages, prompt_tokens)
        )

    def _has_dropped_turns(self, messages: Sequence[Message], prompt_tokens: int) -> bool:
        """Return whether the count grew by less than the messages added since the previous request."""
        turn_index = max((index for index, message in enumerate(messages) if message.role == "assistant"), default=0)
        previous_tokens = self._token_count_by_prompt_hash.get(compute_hash(messages[:turn_index]))
        # Templates drop the reasoning before a user message, which lowers the count too.
        drops_reasoning = messages[-1].role != "tool" and any(message.reasoning for message in messages)
        if previous_tokens in (None, prompt_tokens) or drops_reasoning:
            return False
        return prompt_tokens < previous_tokens + estimate_min_tokens(messages[turn_index:])
