"""The result of running one task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..agent.loop import Episode
from ..inference.clients.base import ChatClient, ChatResponse
from ..inference.generation import Generation
from ..models.chat.messages import Message, ToolSpec


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    """The messages and token counts, as `episodes.jsonl` stores them."""
    generations: list[Generation] = field(default_factory=list)
    """One per assistant turn, with the token ids as sampled. Empty for hosted, scripted and stored episodes."""


class GenerationRecorder:
    """A ChatClient that collects the `generation` of each reply of one episode, whichever loop produces it."""

    concurrency = 1

    def __init__(self, client: ChatClient) -> None:
        self._client = client
        self.generations: list[Generation] = []

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        response = await self._client.generate_reply(messages, tools, seed)
        if response.generation:
            self.generations.append(response.generation)
        return response
