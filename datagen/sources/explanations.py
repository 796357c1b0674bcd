"""Answers that the student generates with the source in its context, and is trained on without the source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import yaml

from ...core.concurrency import map_concurrently
from ...core.errors import ContextLengthError
from ...core.hashing import compute_hash
from ...corpus.symbols.index import SymbolIndex
from ...environments.task import Task
from ...inference.clients.base import ChatClient
from ...models.chat.messages import create_user_message
from ...recipes.data import ExplanationDataConfig
from ..filters import filter_qa_pairs
from ..passages import SourcePassage, get_excerpts, select_trainable_passages
from ..source import CorpusSource, GenerationStats, ModelRole
from ..templates import PROMPTS


def build_explanation_tasks(passages: Sequence[SourcePassage], count: int) -> list[tuple[SourcePassage, Task]]:
    """Return up to `count` tasks. Each pass over `passages` uses a different question template for each passage."""
    templates = yaml.safe_load(PROMPTS.read_templates("explain.yaml")["explain.yaml"])
    tasks = []
    for task_index, passage in enumerate(islice(cycle(passages), min(count, len(passages) * len(templates)))):
        question = templates[sum(divmod(task_index, len(passages))) % len(templates)].format(title=passage.title)
        task_fields = {"kind": "explanation", "symbol": passage.symbol, "source": passage.spans[0]}
        tasks.append(
            (
                passage,
                Task(id=f"explanation-{compute_hash(question)[:12]}", question=question, answer="", **task_fields),
            )
        )
    return tasks


def generate_answers_from_source(
    student: ChatClient,
    index: SymbolIndex,
    passage_tasks: Sequence[tuple[SourcePassage, Task]],
    seed: int,
    filter_counts: Counter[str],
) -> list[Task]:
    async def generate_answer(pair: tuple[SourcePassage, Task]) -> Task | None:
        passage, task = pair
        excerpts = get_excerpts(index, passage)
        prompt = PROMPTS.render_template(
            "teacher_answer", corpus=index.corpus.name, excerpts=excerpts, question=task.question
        )
        try:
            reply = await student.generate_reply([create_user_message(prompt)], (), seed)
        except ContextLengthError:
            filter_counts["source too long for the student"] += 1
            return None
        if reply.cut_off or not reply.message.content:
            filter_counts["answer cut off"] += 1
            return None
        return task.model_copy(update={"answer": reply.message.content, "reasoning": reply.message.reasoning})

    return list(filter(None, map_concurrently(generate_answer, passage_tasks, student.concurrency, "answers")))


@dataclass
class ExplanationSource(CorpusSource):
    name = "explanations"
    record_type = Task
    required_models = frozenset({ModelRole.POLICY})

    config: ExplanationDataConfig

    def get_cache_inputs(self) -> object:
        prompts = [PROMPTS.read_templates(name) for name in ("explain*", "teacher_answer*", "excerpts*")]
        return self.corpus.held_out_inputs, self.config, self.get_student_inputs(), prompts

    def generate_records(self, stats: GenerationStats) -> list[Task]:
        splits, config = self.corpus.get_splits(), self.config
        student = self.models.create_student_client(None, config.max_tokens)
        tasks = build_explanation_tasks(select_trainable_passages(splits, config.context_chars), config.count)
        answers = generate_answers_from_source(student, splits.index, tasks, self.models.seed, stats.filter_counts)
        stats.flops = self.models.compute_flops(student.token_count)
        return list(filter_qa_pairs(answers, splits.index, stats.filter_counts))

    def format_size_estimate(self) -> str:
        return f"up to {self.config.count:,}, written by the base model"
