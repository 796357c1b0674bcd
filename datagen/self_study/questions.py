"""Has a model write how-to questions on each passage, and filters them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

import yaml
from pydantic import BaseModel

from ...core.concurrency import CircuitBreaker, map_concurrently
from ...core.errors import ContextLengthError
from ...core.hashing import derive_seed
from ...corpus.search.entries import Entry
from ...corpus.search.ranked import RankedSearchIndex
from ...environments.exam_text import split_words
from ...environments.how_to import find_first_use
from ...environments.task import Task
from ...inference.clients.base import ChatClient, ChatResponse
from ...models.chat.messages import Message, create_assistant_message, create_user_message
from ...recipes.self_study import SelfStudyDataConfig
from ..filters import filter_qa_pairs
from ..templates import PROMPTS
from .answers import read_passage
from .passages import build_task, get_description

MIN_QUESTION_WORDS = 4
MAX_QUESTION_WORDS = 80
MAX_SEARCH_RANK = 60
"""A question that ranks its passage lower has drifted to another subject. A looser match is kept to be recalled."""


class _Example(BaseModel):
    entry: str
    questions: list[str]


class SelfStudyTemplates(BaseModel):
    instruction: str
    examples: list[_Example]
    verify: str
    answer: str
    description: list[str]
    lookup: list[str]
    error: list[str]


@cache
def load_templates() -> SelfStudyTemplates:
    return SelfStudyTemplates.model_validate(
        yaml.safe_load(PROMPTS.read_templates("self_study.yaml")["self_study.yaml"])
    )


class Question(NamedTuple):
    entry: Entry
    task: Task


@dataclass
class QuestionWriter:
    client: ChatClient
    search_index: RankedSearchIndex
    config: SelfStudyDataConfig
    filter_counts: Counter[str]

    def write_questions(self, entries: Sequence[Entry], seed: int | str) -> list[Question]:
        """Return the questions on `entries` that pass the filters, in the order of `entries`."""
        index, questions = self.search_index.index, []
        replies = self._request_replies([self._build_request(entry) for entry in entries], seed, "how-to questions")
        for entry, reply in zip(entries, replies, strict=True):
            for text in _parse_questions(reply)[: self.config.questions] if reply else ():
                question = Question(entry, build_task(index, entry, text))
                if reason := self._get_rejection_reason(question):
                    self.filter_counts[reason] += 1
                else:
                    questions.append(question)
        questions = self._apply_pair_filters(questions)
        return self._keep_settled(questions, seed) if self.config.verify else questions

    def write_answers(self, questions: Sequence[Question], seed: int | str) -> list[Question]:
        """Return the `questions` whose answer, written from the passage, passes its task and the filters."""
        template, corpus_name, answered = load_templates().answer, self.search_index.index.corpus.name, []
        prompts = (
            template.format(
                passage=self._format_passage(entry), corpus=corpus_name, question=task.question, label=entry.label
            )
            for entry, task in questions
        )
        replies = self._request_replies([[create_user_message(prompt)] for prompt in prompts], seed, "how-to answers")
        for (entry, task), reply in zip(questions, replies, strict=True):
            if reply is None or reply.cut_off or not reply.message.content:
                self.filter_counts["answer cut off"] += 1
            elif task.accepted and find_first_use(reply.message.content, task.accepted) is None:
                self.filter_counts["answer lacks the API"] += 1
            else:
                answered.append(Question(entry, task.model_copy(update={"answer": reply.message.content})))
        return self._apply_pair_filters(answered)

    def _build_request(self, entry: Entry) -> list[Message]:
        templates, index, count = load_templates(), self.search_index.index, self.config.questions
        messages = [Message(role="system", content=templates.instruction.format(count=count))]
        for example in templates.examples:
            messages += [
                create_user_message(example.entry),
                create_assistant_message("\n".join(example.questions[:count])),
            ]
        description = get_description(index, entry, self.config.context_chars)
        return [*messages, create_user_message(f"{index.corpus.name}, `{entry.label or entry.path}`: {description}")]

    def _get_rejection_reason(self, question: Question) -> str | None:
        entry, task = question
        if not MIN_QUESTION_WORDS <= len(split_words(task.question)) <= MAX_QUESTION_WORDS:
            return "not a question"
        if find_first_use(task.question, task.accepted) is not None:
            return "names its answer"
        if entry not in islice(self.search_index.iter_hits(task.question), MAX_SEARCH_RANK):
            return "not settled by the passage"
        return None

    def _apply_pair_filters(self, questions: Sequence[Question]) -> list[Question]:
        pair_counts = Counter[str]()
        kept_ids = set(map(id, filter_qa_pairs([task for _, task in questions], self.search_index.index, pair_counts)))
        del pair_counts["kept"]
        self.filter_counts.update(pair_counts)
        return [question for question in questions if id(question.task) in kept_ids]

    def _keep_settled(self, questions: Sequence[Question], seed: int | str) -> list[Question]:
        template = load_templates().verify
        prompts = (
            template.format(passage=self._format_passage(entry), question=task.question) for entry, task in questions
        )
        replies = self._request_replies(
            [[create_user_message(prompt)] for prompt in prompts], seed, "checking questions"
        )
        settled = [
            question
            for question, reply in zip(questions, replies, strict=True)
            if reply and split_words(reply.message.content.lower())[:1] == ["yes"]
        ]
        self.filter_counts.update({"not settled by the passage": len(questions) - len(settled)})
        return settled

    def _format_passage(self, entry: Entry) -> str:
        lines = read_passage(self.search_index.index.corpus, entry, self.config.read_lines)
        return "\n".join([f"`{entry.label or entry.path}` in {entry.path}:", *lines])

    def _request_replies(
        self, requests: Sequence[list[Message]], seed: int | str, label: str
    ) -> list[ChatResponse | None]:
        async def request_reply(messages: list[Message]) -> ChatResponse | None:
            try:
                return await self.client.generate_reply(messages, (), derive_seed(seed, messages[-1].content))
            except ContextLengthError:
                self.filter_counts["passage too long"] += 1
                return None

        circuit_breaker = CircuitBreaker(label)
        replies = map_concurrently(
            circuit_breaker.wrap_request(request_reply), requests, self.client.concurrency, label
        )
        circuit_breaker.raise_on_failures()
        return replies


def _parse_questions(reply: ChatResponse) -> list[str]:
    lines = reply.message.content.split("\n")
    complete_lines = lines[:-1] if reply.cut_off else lines
    texts = (re.sub(r"^\s*(?:\d+[.)]|[-*])\s+", "", line).strip().strip('"') for line in complete_lines)
    return [text for text in texts if text.endswith(("?", "."))]
