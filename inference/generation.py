"""The requests and results of an inference engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from ..recipes.model import SamplingConfig

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class AdapterHandle:
    """An adapter that one engine has loaded."""

    path: Path
    version: int
    """Counts the adapters that the engine has loaded, from 1."""


@dataclass(frozen=True)
class GenerationRequest:
    ids: list[int]
    sampling: SamplingConfig
    stop_token_ids: frozenset[int]
    seed: int
    adapter: AdapterHandle | None = None
    """None selects the weights with which the engine was created."""
    return_logprobs: bool = False

    def is_finished(self, output_ids: Sequence[int]) -> bool:
        return len(output_ids) >= self.sampling.max_tokens or self.get_finish_reason(output_ids) == "stop"

    def get_finish_reason(self, output_ids: Sequence[int]) -> FinishReason:
        """Return why a generation that ended with `output_ids` finished."""
        return "stop" if output_ids and output_ids[-1] in self.stop_token_ids else "length"


@dataclass(frozen=True)
class GenerationChunk:
    """The tokens sampled since the previous chunk of a stream. Only the last chunk has a `finish_reason`."""

    token_ids: list[int]
    logprobs: list[float] | None = None
    finish_reason: FinishReason | None = None


@dataclass(frozen=True)
class Generation:
    prompt_ids: list[int]
    token_ids: list[int]
    """The sampled ids, including the stop token if one was sampled."""
    finish_reason: FinishReason
    logprobs: list[float] | None = None
    """One per sampled token, before temperature, truncation and penalties. None without `return_logprobs`."""
    adapter_version: int | None = None
    """`AdapterHandle.version` of the request's adapter."""


class TokenGenerator(Protocol):
    async def generate_tokens(self, request: GenerationRequest) -> Generation: ...
