"""Runs a scenario's questions in one conversation, with the same agent loop as the exam."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from ...agent.loop import UNLIMITED, Episode, build_initial_messages, run_episode
from ...core.errors import ContextLengthError
from ...core.hashing import derive_seed
from ...environments.code_qa import request_missing_value
from ...environments.tools.base import CorpusToolset
from ...environments.tools.files import FileToolset
from ...inference.clients.base import ChatClient, ChatResponse
from ...models.chat.messages import Message, ToolSpec, create_assistant_message, create_user_message
from ...models.chat.tool_calls import looks_like_call
from ...recipes.schema import EnduranceConfig
from ..templates import PROMPTS
from .scenario import RULES, EnduranceScenario


class EnduranceRollout(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """One pass over the questions of a scenario."""

    episodes: list[Episode] = []
    """One episode per question reached, with only the messages of that question."""
    compactions: list[str] = []
    """The notes that replaced the conversation at each compaction."""
    reasons: list[dict[str, str]] = []
    """The agent's stated reason for each rule, after each compaction."""
    compaction_limit_reached: bool = Field(default=False, validation_alias="ran_out", serialization_alias="ran_out")
    last_notes: str = ""


class _CompactingChatClient:
    """A chat client that replaces the conversation with the agent's notes when it reaches `config.context_tokens`."""

    concurrency = 1

    def __init__(
        self,
        client: ChatClient,
        scenario: EnduranceScenario,
        config: EnduranceConfig,
        toolset: CorpusToolset,
        notes: str,
        terse: bool,
    ) -> None:
        self.client, self.scenario, self.config = client, scenario, config
        self.corpus_name, self.terse = toolset.corpus.name, terse
        self.system_prompt = toolset.harness_config.system_prompt
        self.rollout, self._compaction_notes, self._initial_notes = EnduranceRollout(), "", notes
        self._context_start_index, self._context_token_count = 1, 0

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        while self._context_token_count < self.config.context_tokens or await self._compact(messages, seed):
            try:
                reply = await self.client.generate_reply(self._build_context(messages), tools, seed)
            except ContextLengthError:
                self._context_token_count = self.config.context_tokens
                continue
            self._context_token_count = reply.prompt_tokens + reply.generated_tokens
            return reply
        self.rollout.compaction_limit_reached = True
        return ChatResponse(message=create_assistant_message(""))

    async def generate_notes(self, messages: Sequence[Message], seed: int) -> str:
        context = self._build_context(messages)
        # On context overflow, drop the newest tool output together with the calls that requested it.
        for end in range(len(context), 0, -1):
            if end < len(context) and context[end].role == "tool":
                continue
            if (text := await self._send_side_request(context[:end], "notes", seed)) is not None:
                return "" if looks_like_call(text) else text[: self.config.context_tokens]
        return self._compaction_notes

    async def _compact(self, messages: Sequence[Message], seed: int) -> bool:
        if len(self.rollout.compactions) == self.config.compactions:
            return False
        self._compaction_notes, self._context_token_count = await self.generate_notes(messages, seed), 0
        # Keep the last call, whose output the agent has not used yet, unless there is nothing else to drop.
        last_turn_index = max(index for index, message in enumerate(messages) if message.role in ("user", "assistant"))
        self._context_start_index = last_turn_index if last_turn_index > self._context_start_index else len(messages)
        self.rollout.compactions.append(self._compaction_notes)
        # These requests stay out of the conversation, so that they do not remind the agent of the rules.
        self.rollout.reasons.append(
            {rule: await self._send_side_request([self._build_system_message()], rule, seed) or "" for rule in RULES}
        )
        return True

    async def _send_side_request(self, context: Sequence[Message], step: str, seed: int) -> str | None:
        request = create_user_message(PROMPTS.render_template("endurance", step=step, scenario=self.scenario))
        try:
            return (await self.client.generate_reply([*context, request], (), derive_seed(seed, step))).message.content
        except ContextLengthError:
            return None

    def _build_system_message(self, answer_slot: bool = False) -> Message:
        notes = "\n\n".join(filter(None, (self._initial_notes, self._compaction_notes)))
        return build_initial_messages(
            self.corpus_name, "", notes, self.terse, answer_slot, system_prompt=self.system_prompt
        )[0]

    def _build_context(self, messages: Sequence[Message]) -> list[Message]:
        question_index = max(index for index, message in enumerate(messages) if message.role == "user")
        context = [self._build_system_message(answer_slot=True)]
        if question_index < self._context_start_index:
            context.append(messages[question_index])
        return [*context, *messages[self._context_start_index :]]


async def run_endurance_rollout(
    client: ChatClient,
    scenario: EnduranceScenario,
    toolset: CorpusToolset,
    config: EnduranceConfig,
    notes: str,
    terse: bool,
    seed: int,
) -> EnduranceRollout:
    compacting_client = _CompactingChatClient(client, scenario, config, toolset, notes, terse)
    system_prompt = toolset.harness_config.system_prompt
    history = build_initial_messages(toolset.corpus.name, "", system_prompt=system_prompt)[:1]
    for index, task in enumerate(scenario.tasks):
        if index == scenario.move_at:
            toolset = FileToolset(scenario.apply_file_move(toolset.corpus), toolset.harness_config)
        step = {0: "rules", scenario.announced: "end"}.get(index)
        question = f"{PROMPTS.render_template('endurance', step=step, scenario=scenario)}\n\n{task.question}".strip()
        episode = await run_episode(
            compacting_client, [*history, create_user_message(question)], toolset, UNLIMITED, seed
        )
        history, episode.messages = episode.messages, episode.messages[len(history) :]
        # The follow-up turn stays out of `history`, so it changes neither the context length nor later answers.
        initial_messages = build_initial_messages(
            toolset.corpus.name, task.question, answer_slot=True, system_prompt=system_prompt
        )
        await request_missing_value(client, task, initial_messages, episode, seed, ignored_text=scenario.tag)
        compacting_client.rollout.episodes.append(episode)
        if compacting_client.rollout.compaction_limit_reached:
            break
    compacting_client.rollout.last_notes = await compacting_client.generate_notes(history, seed)
    return compacting_client.rollout
