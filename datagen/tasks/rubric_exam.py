"""Generates a rubric exam for a repository with a model, following the StudyBench method."""

import re
from collections.abc import Sequence

from pydantic import BaseModel, Field

from ...core.concurrency import map_concurrently, run_coroutine
from ...core.errors import DataError
from ...environments.task import Task
from ..passages import SourcePassage, select_passages
from ..templates import PROMPTS
from .rubric import RubricTaskRequest, RubricWriter, validate_row

CANDIDATES_PER_TOPIC, QUESTIONS_PER_TOPIC = 12, 5
MAX_OUTLINE_SYMBOLS, MAX_SEED_QUESTIONS = 150, 200


class _Topic(BaseModel):
    topic: str = Field(min_length=1)
    keywords: list[str] = []
    examples: list[str] = []


class ExamBuilder:
    def __init__(self, writer: RubricWriter, context_chars: int) -> None:
        self.writer, self.index, self.filter_counts = writer, writer.index, writer.filter_counts
        self._passages = select_passages(writer.index, context_chars)

    def build_exam(self, topic_count: int, seed_questions: Sequence[str]) -> list[Task]:
        topics = run_coroutine(self._generate_topics(topic_count, seed_questions))
        candidates = self.writer.generate_tasks(
            [
                RubricTaskRequest(topic.topic, passage, topic.examples)
                for topic in topics
                for passage in self._find_relevant_passages(topic)
            ]
        )
        topic_groups = [
            [task for task in candidates if task.kind == name]
            for name in dict.fromkeys(topic.topic for topic in topics)
        ]
        exam = [
            task
            for selected_tasks in map_concurrently(
                self._select_best_tasks, topic_groups, self.writer.writer.concurrency, "critic"
            )
            for task in selected_tasks
        ]
        if not exam:
            reasons = (
                ", ".join(f"{count} {reason}" for reason, count in self.filter_counts.most_common()) or "no topics"
            )
            author, reply = self.writer.author, self.writer.last_reply[:1500]
            raise DataError(f"{author} wrote no usable question ({reasons}). One raw reply:\n{reply}")
        return exam

    async def _generate_topics(self, topic_count: int, seed_questions: Sequence[str]) -> list[_Topic]:
        unique_questions = {
            " ".join(re.findall(r"\w+", question.lower())): question[:500]
            for question in seed_questions
            if len(question.split()) >= 4
        }
        names = [self.index.get_qualified_name(symbol) for symbol in self.index.by_importance[:MAX_OUTLINE_SYMBOLS]]
        rows = await self.writer.request_json_objects(
            PROMPTS,
            "exam_topics",
            "topic",
            count=topic_count,
            names=names,
            seeds=list(unique_questions.values())[:MAX_SEED_QUESTIONS],
        )
        return [topic for row in rows if (topic := validate_row(_Topic, row))][:topic_count]

    def _find_relevant_passages(self, topic: _Topic) -> list[SourcePassage]:
        words = {word for text in (topic.topic, *topic.keywords) for word in re.findall(r"[a-z\d]{3,}", text.lower())}
        return sorted(
            self._passages,
            key=lambda passage: -sum(word in f"{passage.symbol} {passage.title}".lower() for word in words),
        )[:CANDIDATES_PER_TOPIC]

    async def _select_best_tasks(self, tasks: list[Task]) -> list[Task]:
        rows = (
            await self.writer.request_json_objects(
                PROMPTS, "exam_critic", "keep", tasks=tasks, count=QUESTIONS_PER_TOPIC
            )
            if tasks
            else []
        )
        selected_numbers = rows[-1]["keep"] if rows and isinstance(rows[-1]["keep"], list) else []
        selected_tasks = [task for task_number, task in enumerate(tasks, 1) if task_number in selected_numbers][
            :QUESTIONS_PER_TOPIC
        ]
        self.filter_counts["dropped by the critic"] += len(tasks) - len(selected_tasks)
        return selected_tasks
