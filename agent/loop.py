"""The ReAct loop, shared by exams, demonstrations, note generation and `ask`."""

import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic import BaseModel

from ..core.errors import ContextLengthError
from ..core.hashing import derive_seed
from ..core.templates import TemplateLoader
from ..inference.clients.base import ChatClient, ChatResponse
from ..models.chat.messages import Message, ToolSpec, create_user_message, hash_tool_results
from ..models.chat.tool_calls import looks_like_call
from .tools import Toolset

PROMPTS = TemplateLoader(__file__)
MAX_CALLS_PER_TURN = 8
FORCED_TURN_MULTIPLIER = 1.5
EVIDENCE_CHARS = (16000, 2000, 0)


@dataclass(frozen=True)
class StepBudget:
    steps: int
    """The maximum number of turns that may call tools."""
    forced: bool = False
    detect_loops: bool = False
    """Append a harness message from the third identical call and result on. Nothing else ends an unlimited search."""

    @classmethod
    def from_name(cls, name: str) -> "StepBudget":
        """Parse `name`, which is `direct`, `kN` or `kN-forced`."""
        return cls(0) if name == "direct" else cls(int(name[1:].removesuffix("-forced")), name.endswith("-forced"))


UNLIMITED = StepBudget(sys.maxsize, detect_loops=True)


class Episode(BaseModel):
    messages: list[Message]
    answer: str = ""
    follow_up: str | None = None
    """The reply to the request for a bare value, if `answer` had none."""
    generated_tokens: int = 0
    prompt_tokens: int = 0
    context_tokens: int = 0
    """The maximum over turns of prompt tokens plus generated tokens."""
    tool_calls: int = 0
    nudges: int = 0
    seconds: float = 0
    overflowed: bool = False
    cut_off: bool = False
    """Whether the last turn was truncated at its token limit."""
    fell_back: bool = False
    """Whether the answer came from the fallback prompt, which has no tools."""

    @property
    def computed_tokens(self) -> int:
        """The number of tokens that the model computed, assuming a prefix cache."""
        return max(self.context_tokens, self.generated_tokens)

    @property
    def final_reply(self) -> str:
        """The reply whose slot is graded."""
        return self.answer if self.follow_up is None else self.follow_up

    def record_reply(self, reply: ChatResponse) -> None:
        self.generated_tokens += reply.generated_tokens
        self.prompt_tokens += reply.prompt_tokens
        self.context_tokens = max(self.context_tokens, reply.prompt_tokens + reply.generated_tokens)
        self.cut_off = reply.cut_off
        self.messages.append(reply.message)


def build_initial_messages(
    corpus_name: str,
    question: str,
    notes: str = "",
    terse: bool = False,
    answer_slot: bool = False,
    *,
    system_prompt: str | None = None,
) -> list[Message]:
    """Return the system and user messages. `system_prompt` replaces the first line of the system template."""
    return [_build_system_message(corpus_name, notes, terse, answer_slot, system_prompt), create_user_message(question)]


@lru_cache(maxsize=16)
def _build_system_message(
    corpus_name: str, notes: str, terse: bool, answer_slot: bool, system_prompt: str | None
) -> Message:
    content = PROMPTS.render_template("system", corpus=corpus_name, notes=notes, terse=terse, answer_slot=answer_slot)
    if system_prompt:
        first_line = PROMPTS.render_template("system", corpus=corpus_name, notes="", terse=False, answer_slot=False)
        content = system_prompt + content.removeprefix(first_line)
    return Message(role="system", content=content)


async def run_episode(
    client: ChatClient, initial_messages: Sequence[Message], toolset: Toolset, budget: StepBudget, seed: int
) -> Episode:
    episode, start_time = Episode(messages=list(initial_messages)), time.monotonic()

    async def generate_message(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Message:
        reply = await client.generate_reply(messages, tools, derive_seed(seed, len(episode.messages)))
        episode.record_reply(reply)
        return reply.message

    def append_harness_message(template: str) -> None:
        episode.nudges += 1
        episode.messages.append(Message(role="nudge", content=PROMPTS.render_template(template)))

    async def run_tool_loop() -> Message:
        step_count = 0
        for _ in range(math.ceil(budget.steps * FORCED_TURN_MULTIPLIER) if budget.forced else budget.steps):
            message = await generate_message(episode.messages, toolset.tools)
            if not message.calls and not budget.forced:
                return message
            if not message.calls:
                append_harness_message("keep_searching")
            for call_index, call in enumerate(message.calls):
                is_allowed = call_index < MAX_CALLS_PER_TURN
                output = await toolset.call_tool(call) if is_allowed else "Error: too many calls at once."
                episode.messages.append(Message(role="tool", content=output))
            episode.tool_calls += min(len(message.calls), MAX_CALLS_PER_TURN)
            if message.calls:
                step_count += 1
            if budget.detect_loops:
                result_hashes = hash_tool_results(episode.messages[len(initial_messages) :])
                if result_hashes.count(result_hashes[-1]) > 2:
                    append_harness_message("going_in_circles")
            if step_count == budget.steps:
                break
        append_harness_message("last_call")
        return await generate_message(episode.messages, toolset.tools)

    async def answer_without_tools() -> Message | None:
        evidence = "\n".join(message.content for message in episode.messages if message.role == "tool")
        for max_chars in EVIDENCE_CHARS:
            evidence_tail = evidence[max(len(evidence) - max_chars, 0) :]
            request = PROMPTS.render_template(
                "answer_from_evidence", evidence=evidence_tail, question=initial_messages[-1].content
            )
            try:
                message = await generate_message([*initial_messages[:-1], create_user_message(request)], ())
            except ContextLengthError:
                continue
            episode.messages.insert(-1, Message(role="nudge", content=request))
            return message
        return None

    try:
        final_message = await (run_tool_loop() if budget.steps else generate_message(episode.messages, ()))
    except ContextLengthError:
        episode.overflowed, final_message = True, None
    is_empty = final_message is not None and not final_message.content and not episode.cut_off
    if budget.steps and (
        final_message is None or is_empty or final_message.calls or looks_like_call(final_message.content)
    ):
        episode.fell_back, final_message = True, await answer_without_tools()
    episode.answer = "" if final_message is None or looks_like_call(final_message.content) else final_message.content
    episode.seconds = round(time.monotonic() - start_time, 3)
    return episode
