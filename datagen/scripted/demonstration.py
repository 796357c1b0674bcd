"""Records a demonstration by running a script as the model, in the agent loop and environment of the exam."""

from collections.abc import Generator, Sequence

from ...agent.loop import StepBudget
from ...core.concurrency import run_coroutine
from ...environments.conversation import Conversation
from ...environments.registry import EnvironmentRouter
from ...environments.task import Task
from ...environments.tools.base import CorpusToolset
from ...inference.clients.base import ChatResponse
from ...models.chat.messages import Message, ToolCall, ToolSpec, create_assistant_message, iter_tool_results

MAX_STEPS = 5
type Script = Generator[Message, str, str | None]
"""Yields turns with one tool call and receives each output. Returns the answer, or None to discard the episode."""


def create_call_turn(tool_name: str, content: str = "", **arguments: str | int) -> Message:
    return Message(role="assistant", content=content, calls=[ToolCall(name=tool_name, arguments=dict(arguments))])


def record_demonstration(router: EnvironmentRouter, task: Task, script: Script) -> Conversation | None:
    """Return the episode of `script` on `task`, or None if the script discards it."""
    client = _ScriptClient(script)
    episode = run_coroutine(router.run_rollout(client, task, StepBudget(MAX_STEPS), 0)).episode
    return Conversation.from_episode(episode.messages, router.context.toolset, task) if client.answer else None


def build_closed_book_conversation(router: EnvironmentRouter, task: Task, answer: str) -> Conversation:
    """Return `task` with `answer` in the prompt format of the `direct` budget."""
    messages = [*router.get_environment(task).build_messages(task), create_assistant_message(answer)]
    return Conversation.from_episode(messages, None, task)


def is_reproducible(conversation: Conversation, toolset: CorpusToolset) -> bool:
    """Return whether each tool call in `conversation` gives the same output with `toolset`."""
    results = iter_tool_results(conversation.messages)
    return all(run_coroutine(toolset.call_tool(call)) == output for call, output in results)


class _ScriptClient:
    concurrency = 1

    def __init__(self, script: Script) -> None:
        self._script = script
        self.answer: str | None = None

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        last_message = messages[-1]
        try:
            turn = self._script.send(last_message.content) if last_message.role == "tool" else next(self._script)
        except StopIteration as stop:
            self.answer = stop.value
            turn = create_assistant_message(stop.value or "")
        return ChatResponse(message=turn)
