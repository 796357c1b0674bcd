"""The interface between the agent loop and its tools."""

from typing import Protocol

from ..models.chat.messages import ToolCall, ToolSpec


class Toolset(Protocol):
    tools: tuple[ToolSpec, ...]

    async def call_tool(self, call: ToolCall) -> str:
        """Return the observation for `call`. An invalid call returns an error message and raises nothing."""
        ...
