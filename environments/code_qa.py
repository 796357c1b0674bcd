"""Questions with a short answer, which is scored by rule."""

import time
from collections.abc import Sequence

from ..agent.loop import Episode, StepBudget
from ..core.errors import ContextLengthError
from ..core.hashing import derive_seed
from ..inference.clients.base import ChatClient
from ..models.chat.messages import Message, create_assistant_message, create_user_message
from .base import Environment, Score, Session
from .rollout import Rollout
from .scorers.short_answer import get_answer_type, get_json_key, has_short_answer, has_value, match_short_answer
from .task import Task
from .templates import PROMPTS


class ShortAnswerEnvironment(Environment):
    """The default environment. It also runs a question that has no gold answer, without the answer slot."""

    @staticmethod
    def accepts_task(task: Task) -> bool:
        return True

    def has_answer_slot(self, task: Task) -> bool:
        return has_short_answer(task)

    async def run_episode(
        self, client: ChatClient, task: Task, session: Session, budget: StepBudget, seed: int
    ) -> Episode:
        episode = await super().run_episode(client, task, session, budget, seed)
        if has_short_answer(task):
            await request_missing_value(client, task, session.initial_messages, episode, seed)
        return episode

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        return Score.from_value(match_short_answer(task, rollout.episode.final_reply, self.corpus))


async def request_missing_value(
    client: ChatClient,
    task: Task,
    initial_messages: Sequence[Message],
    episode: Episode,
    seed: int,
    ignored_text: str = "",
) -> None:
    """Add one follow-up turn to `episode` if its answer is truncated or holds no value of the expected type.

    The prompt is `initial_messages` and the answer, without tools or their output, so the model can only restate it.
    `ignored_text` is removed from the answer before it is checked.
    """
    if not episode.answer or (not episode.cut_off and has_value(task, episode.answer.replace(ignored_text, ""))):
        return
    start_time = time.monotonic()
    request = PROMPTS.render_template("request_value", answer_type=get_answer_type(task), key=get_json_key(task))
    try:
        reply = await client.generate_reply(
            [*initial_messages, create_assistant_message(episode.answer), create_user_message(request)],
            (),
            derive_seed(seed, "follow-up"),
        )
    except ContextLengthError:
        episode.overflowed = True
        return
    episode.messages.append(Message(role="nudge", content=request))
    episode.record_reply(reply)
    episode.follow_up = reply.message.content
    episode.seconds = round(episode.seconds + time.monotonic() - start_time, 3)
