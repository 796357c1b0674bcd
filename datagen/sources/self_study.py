"""How-to, why and debugging questions that a model writes on each passage of the corpus."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from ...core.hashing import compute_hash
from ...corpus.search.entries import Entry
from ...environments.conversation import Conversation
from ...environments.exam_text import split_words
from ...environments.how_to import find_first_use
from ...environments.task import Span, Task
from ...environments.templates import read_harness_templates
from ...environments.tools.code import CodeToolset
from ...inference.clients.base import CachedChatClient
from ...recipes.self_study import SelfStudyDataConfig
from ...recipes.stages import TaskMix
from ..contamination import is_near_duplicate
from ..facts.extractors import FactExtractor
from ..scripted.demonstration import Script, build_closed_book_conversation, is_reproducible, record_demonstration
from ..self_study.demonstrations import ErrorMessage, ScriptWriter
from ..self_study.passages import build_task, select_entries
from ..self_study.questions import Question, QuestionWriter, load_templates
from ..source import CorpusSource, GenerationStats, ModelRole, Row
from ..templates import PROMPTS
from .replay import ReplayFilter
from .teacher_qa import get_teacher_inputs

VERSION = 1
TEMPERATURE = 0.7
TOKENS_PER_QUESTION = 28
ANSWER_TOKENS = 512
EXAM_ENTRIES_PER_QUESTION = 1.5
EPISODE_SHARES = {"lookup": 0.08, "missing": 0.03, "error": 0.05}
"""How-to questions take the rest."""


@dataclass
class _SelfStudySource(CorpusSource):
    config: SelfStudyDataConfig

    def __post_init__(self) -> None:
        self.required_models = frozenset({ModelRole.TEACHER if self.models.teacher_config else ModelRole.POLICY})

    def get_cache_inputs(self) -> object:
        writer_inputs = get_teacher_inputs(self.models.teacher_config), self.get_student_inputs()
        return VERSION, self.config, writer_inputs, PROMPTS.read_templates("self_study*"), read_harness_templates()

    def get_skip_reason(self) -> str | None:
        return "the corpus is a collection of papers" if self.corpus.original.is_literature else None

    def format_size_estimate(self) -> str:
        return f"up to {self.config.questions} questions on each of {len(self._new_entries):,} passages"

    def build_exam(self) -> list[Task]:
        return [task.model_copy(update={"part": "how-to"}) for _, task in self._exam_questions]

    @cached_property
    def _toolset(self) -> CodeToolset:
        toolset = self.corpus.get_router().context.toolset
        assert isinstance(toolset, CodeToolset)
        return toolset

    @cached_property
    def _entries(self) -> list[Entry]:
        return select_entries(self._toolset.ranked_index)

    @cached_property
    def _question_client(self) -> CachedChatClient:
        return self._create_client(TOKENS_PER_QUESTION * self.config.questions)

    @cached_property
    def _exam_questions(self) -> list[Question]:
        """One question for each of a sample of passages. Training has other questions on the same passages."""
        entries = [entry for entry in self._entries[: self.config.passages] if entry.doc]
        entries.sort(key=lambda entry: compute_hash(entry.path, entry.label))
        sample = entries[: int(EXAM_ENTRIES_PER_QUESTION * self.config.held_out)]
        writer = QuestionWriter(self._question_client, self._toolset.ranked_index, self.config, Counter())
        questions = reversed(writer.write_questions(sample, "exam"))
        first_questions = {question.entry: question for question in questions if not _has_name_as_word(question.task)}
        return list(reversed(first_questions.values()))[: self.config.held_out]

    @cached_property
    def _new_entries(self) -> list[Entry]:
        splits, index = self.corpus.get_splits(), self._toolset.index
        entries = (
            e for e in self._entries if splits.is_new(index.get_qualified_name(e.symbol) if e.symbol else e.path)
        )
        return list(islice(entries, self.config.passages))

    def _create_client(self, max_tokens: int) -> CachedChatClient:
        if teacher_config := self.models.teacher_config:
            return self.models.create_teacher_client(teacher_config)
        return self.models.create_student_client(False, max_tokens, TEMPERATURE)

    def _write_training_questions(self, stats: GenerationStats) -> list[Question]:
        client = self._question_client
        writer = QuestionWriter(client, self._toolset.ranked_index, self.config, stats.filter_counts)
        questions = writer.write_questions(self._new_entries, self.models.seed)
        stats.flops = self.models.compute_flops(client.token_count, self.models.teacher_config)
        return [question for question in questions if not self._is_held_out(question.task, stats)]

    @cached_property
    def _exam_word_sets(self) -> list[set[str]]:
        return [set(split_words(task.question)) for _, task in self._exam_questions]

    def _is_held_out(self, task: Task, stats: GenerationStats) -> bool:
        words = set(split_words(task.question))
        if is_held_out := any(is_near_duplicate(words, exam_words) for exam_words in self._exam_word_sets):
            stats.filter_counts["overlaps the exam"] += 1
        return is_held_out


@dataclass
class SelfStudyTaskSource(_SelfStudySource):
    name = "tasks-self_study"
    mix_name = "self_study"
    mix_type = TaskMix
    record_type = Task

    def generate_records(self, stats: GenerationStats) -> Iterator[Task]:
        return stats.count_kept(task for _, task in self._write_training_questions(stats))


@dataclass
class SelfStudySource(_SelfStudySource):
    name = "self_study"
    record_type = Conversation

    def generate_records(self, stats: GenerationStats) -> Iterator[Conversation]:
        questions = self._write_training_questions(stats)
        if self.config.answers == "written":
            client = self._create_client(ANSWER_TOKENS)
            writer = QuestionWriter(client, self._toolset.ranked_index, self.config, stats.filter_counts)
            questions = writer.write_answers(questions, self.models.seed)
            token_count = self._question_client.token_count + client.token_count
            stats.flops = self.models.compute_flops(token_count, self.models.teacher_config)
        return stats.count_kept(self._iter_conversations(questions, stats))

    def refresh_row(self, row: Row, replay_filter: ReplayFilter) -> Row | None:
        """Keep a conversation if its passage is unchanged and each of its tool calls still gives the same output."""
        conversation = Conversation.model_validate(row)
        is_current = replay_filter.is_subject_current(conversation) and is_reproducible(conversation, self._toolset)
        return row if is_current else None

    def _iter_conversations(self, questions: Sequence[Question], stats: GenerationStats) -> Iterator[Conversation]:
        router, rng, entries = self.corpus.get_router(), random.Random(self.models.seed), self._new_entries
        scripts = ScriptWriter(self._toolset, self._entries, self.config, self.models.seed)
        counts = {kind: round(share * self.config.episodes) for kind, share in EPISODE_SHARES.items()}
        remaining_count = self.config.episodes - sum(counts.values())
        # No question is trained both ways, or a demonstration could be solved from memory without reading the hits.
        for entry, task in _order_for_episodes(questions, rng):
            written_answer = task.answer if self.config.answers == "written" else ""
            script = scripts.answer_how_to(entry, task.question, written_answer)
            episode = record_demonstration(router, task, script) if remaining_count else None
            remaining_count -= episode is not None
            yield episode or build_closed_book_conversation(router, task, task.answer)
        for task in self._iter_description_tasks(entries, rng):
            if not self._is_held_out(task, stats):
                yield build_closed_book_conversation(router, task, task.answer)
        named_entries = [entry for entry in entries if entry.kind == "symbol"]
        rng.shuffle(named_entries)
        for kind, scripted_tasks in (
            ("lookup", (self._build_lookup(scripts, entry, rng) for entry in named_entries)),
            ("missing", (self._build_missing_lookup(scripts, entry, rng) for entry in named_entries)),
            ("error", self._iter_error_scripts(scripts, rng)),
        ):
            yield from islice(
                filter(None, (record_demonstration(router, *pair) for pair in scripted_tasks)), counts[kind]
            )

    def _iter_description_tasks(self, entries: Sequence[Entry], rng: random.Random) -> Iterator[Task]:
        """Yield a pair for every passage and error message, whether or not a written question on it was kept."""
        index, templates = self._toolset.index, load_templates()
        for entry in entries:
            if entry.summary:
                question = rng.choice(templates.description).format(corpus=index.corpus.name, summary=entry.summary)
                yield build_task(index, entry, question, "description")
            elif entry.symbol:
                name = index.get_shortest_unique_name(entry.symbol)
                task = build_task(index, entry, f"Where is `{name}` defined?", "description")
                yield task.model_copy(update={"answer": f"In {entry.path}."})
        for task, _ in self._error_tasks:
            yield task

    @cached_property
    def _error_tasks(self) -> list[tuple[Task, ErrorMessage]]:
        index, rng, tasks = self._toolset.index, random.Random(self.models.seed), []
        extractor, splits = FactExtractor(index), self.corpus.get_splits()
        symbols = (symbol for symbol in index.by_importance if splits.is_new(index.get_qualified_name(symbol)))
        facts = chain.from_iterable(extractor.extract_facts(symbol, ["message"]) for symbol in symbols)
        for fact in islice(facts, self.config.passages and max(1, self.config.passages // 10)):
            message = ErrorMessage(fact.ground_truth.detail, *fact.ground_truth.evidence_lines[-1])
            task = Task(
                id=f"error-{fact.id}",
                question=rng.choice(load_templates().error).format(message=message.text),
                answer=f"`{fact.symbol.local_name}` in {message.path} raises it.",
                kind="error",
                symbol=index.get_qualified_name(fact.symbol),
                source=Span(path=message.path, start_line=message.line, end_line=message.line),
                match="citation",
                files=[message.path],
            )
            tasks.append((task, message))
        return tasks

    def _iter_error_scripts(self, scripts: ScriptWriter, rng: random.Random) -> Iterator[tuple[Task, Script]]:
        for task, message in rng.sample(self._error_tasks, len(self._error_tasks)):
            yield task, scripts.answer_error(message)

    def _build_lookup(self, scripts: ScriptWriter, entry: Entry, rng: random.Random) -> tuple[Task, Script]:
        name = rng.choice([entry.name, entry.label])
        task = build_task(self._toolset.index, entry, self._format_lookup(name, rng), "lookup")
        return task, scripts.answer_lookup(entry, name)

    def _build_missing_lookup(self, scripts: ScriptWriter, entry: Entry, rng: random.Random) -> tuple[Task, Script]:
        name = scripts.invent_name(entry)
        task = Task(id=f"missing-{name}", question=self._format_lookup(name, rng), answer="", kind="missing")
        return task, scripts.answer_missing_name(name)

    def _format_lookup(self, name: str, rng: random.Random) -> str:
        return rng.choice(load_templates().lookup).format(name=name, corpus=self.corpus.original.name)


def _has_name_as_word(task: Task) -> bool:
    """Return whether the question has a name of its answer even as an English word, which an exam must not."""
    return find_first_use(f"`{task.question.lower()}`", map(str.lower, task.accepted)) is not None


def _order_for_episodes(questions: Sequence[Question], rng: random.Random) -> list[Question]:
    """Return `questions` shuffled, with one on each passage before a second on any."""
    seen_counts = Counter[Entry]()

    def count_occurrence(question: Question) -> int:
        seen_counts[question.entry] += 1
        return seen_counts[question.entry]

    return sorted(rng.sample(questions, len(questions)), key=count_occurrence)
