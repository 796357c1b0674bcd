"""Free-form pairs, written by a teacher that reads the source."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import chain

from ...core.concurrency import CircuitBreaker, map_concurrently
from ...core.errors import ContentFilterError, ContextLengthError, StudyError
from ...core.hashing import compute_hash, derive_seed
from ...environments.task import Task
from ...inference.clients.base import ChatClient, ChatResponse
from ...inference.clients.json_output import find_json_objects
from ...models.chat.messages import create_user_message
from ...recipes.data import TeacherDataConfig
from ..filters import filter_qa_pairs
from ..passages import SourcePassage, get_excerpts, select_passages, select_trainable_passages
from ..splits import Syllabus
from ..templates import PROMPTS
from .explanations import generate_answers_from_source

ATTEMPTS = 2
CHARS_PER_TOKEN = 3.5
TOKENS_PER_PAIR = 300
TRUNCATED_REASON = "reply cut off at teacher.sampling.max_tokens"
CONTENT_FILTER_REASON = "rejected by the provider's content filter"
OVER_BUDGET_REASON = "call over the token budget"


@dataclass(frozen=True)
class TeacherRequest:
    reading: SourcePassage
    topic: str
    count: int
    round: int


class TokenBudget:
    """A call reserves its worst case first, so that calls in flight can't overshoot together."""

    def __init__(self, tokens: int) -> None:
        self._left, self._reserved, self._changed = tokens, 0, asyncio.Condition()

    async def reserve(self, tokens: int) -> bool:
        async with self._changed:
            await self._changed.wait_for(lambda: not self._reserved or self._reserved + tokens <= self._left)
            fits = tokens <= self._left
            self._reserved += tokens * fits
            return fits

    async def record_usage(self, reserved: int, used: int) -> None:
        self._reserved, self._left = self._reserved - reserved, self._left - used
        async with self._changed:
            self._changed.notify_all()


class TeacherQAGenerator:
    def __init__(self, syllabus: Syllabus, settings: TeacherDataConfig, seed: int) -> None:
        self.syllabus, self.settings, self.seed = syllabus, settings, seed
        self.filter_counts: Counter[str] = Counter()
        self._last_reply = ""
        found = select_trainable_passages(syllabus, settings.context_chars)
        if not found and not syllabus.earlier:
            raise StudyError("The corpus has no definition or section of a size to show to the teacher.")
        self.calls = []
        # A changed definition gets as many questions as it would in a full study.
        share = (
            len(found) / max(1, len(select_passages(syllabus.index, settings.context_chars))) if syllabus.earlier else 1
        )
        for number in range(math.ceil(share * settings.pairs / settings.pairs_per_call)):
            round_, index = divmod(number, len(found))
            count = min(settings.pairs_per_call, settings.pairs - number * settings.pairs_per_call)
            topic = settings.topics[(found[index].position + round_) % len(settings.topics)]
            self.calls.append(TeacherRequest(found[index], topic, count, round_))

    def estimate_tokens(self) -> int:
        return sum(round(len(self._request(c)) / CHARS_PER_TOKEN) + c.count * TOKENS_PER_PAIR for c in self.calls)

    def write(self, teacher: ChatClient, reply_cap: int, student: ChatClient | None) -> list[Task]:
        budget, failures = TokenBudget(self.settings.token_budget), CircuitBreaker("teacher calls")
        ask = failures.wrap_request(partial(self._ask, teacher, budget=budget, reply_cap=reply_cap))
        asked = list(
            chain.from_iterable(filter(None, map_concurrently(ask, self.calls, teacher.concurrency, "teacher")))
        )
        failures.raise_if_any()
        if student:
            shown = [(call.reading, task) for call, task in asked]
            answers = generate_answers_from_source(student, self.syllabus.index, shown, self.seed, self.filter_counts)
        else:
            answers = [task for _, task in asked]
        pairs = list(filter_qa_pairs(answers, self.syllabus.index, self.filter_counts))
        if not pairs and self.calls:
            reasons = ", ".join(f"{count} {reason}" for reason, count in self.filter_counts.most_common())
            message = f"The teacher gave no usable pair ({reasons})."
            if self.filter_counts[TRUNCATED_REASON]:
                message += f" teacher.sampling.max_tokens={reply_cap} includes reasoning tokens. Raise it."
            if self.filter_counts[OVER_BUDGET_REASON]:
                message += (
                    f" Each call reserves its prompt plus teacher.sampling.max_tokens={reply_cap}"
                    f" from data.teacher.token_budget={self.settings.token_budget}. Raise the budget."
                )
            raise StudyError(f"{message} One raw reply:\n{self._last_reply[:1500]}" if self._last_reply else message)
        return pairs

    def _request(self, call: TeacherRequest) -> str:
        return PROMPTS.render(
            "teacher_questions",
            corpus=self.syllabus.index.corpus.name,
            excerpts=get_excerpts(self.syllabus.index, call.reading),
            call=call,
            with_answers=self.settings.answered_by == "teacher",
        )

    async def _ask(
        self, teacher: ChatClient, call: TeacherRequest, budget: TokenBudget, reply_cap: int
    ) -> list[tuple[TeacherRequest, Task]]:
        request, problem = self._request(call), ""
        # No tokenizer makes more tokens than there are bytes.
        worst_case = len(request.encode()) + reply_cap
        for attempt in range(ATTEMPTS):
            if not await budget.reserve(worst_case):
                problem = problem or OVER_BUDGET_REASON
                break
            used = 0
            try:
                reply = await teacher.generate_reply(
                    [create_user_message(request)], (), derive_seed(self.seed, call.round, attempt)
                )
                used = reply.prompt_tokens + reply.generated_tokens
            except ContextLengthError:
                problem = "call too long for the teacher"
                break
            except ContentFilterError:
                problem = CONTENT_FILTER_REASON
                break
            finally:
                await budget.record_usage(worst_case, used)
            self._last_reply = reply.message.content or f"(no content; reasoning: {reply.message.reasoning})"
            if pairs := self._read(reply, call):
                return [(call, pair) for pair in pairs]
            problem = (
                TRUNCATED_REASON if reply.cut_off else "reply not in JSON" if reply.message.content else "reply empty"
            )
        self.filter_counts[problem] += 1
        return []

    def _read(self, reply: ChatResponse, call: TeacherRequest) -> list[Task]:
        # Without a closing tag, truncated text that does not start with the JSON may be reasoning with drafts in it.
        if reply.cut_off and not reply.message.reasoning and not reply.message.content.startswith(("[", "{", "```")):
            return []
        needed = ("question", "answer") if self.settings.answered_by == "teacher" else ("question",)
        rows = find_json_objects(reply.message.content, "question")
        return [
            Task(
                id=f"{call.topic}-{compute_hash(row['question'])[:12]}",
                question=row["question"].strip(),
                answer=row["answer"].strip() if "answer" in needed else "",
                kind=call.topic,
                symbol=call.reading.symbol,
                source=call.reading.spans[0],
            )
            for row in rows
            if all(isinstance(row.get(key), str) and row[key].strip(" .\n") for key in needed)
        ][: call.count]
