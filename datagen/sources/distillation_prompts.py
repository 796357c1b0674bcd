"""Prompts for context distillation. Only the teacher's system prompt contains the hint."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest

from ...agent.loop import build_initial_messages
from ...environments.conversation import Conversation
from ...environments.scorers.short_answer import has_short_answer
from ...environments.task import Task
from ...environments.templates import read_system_templates
from ...models.chat.messages import create_user_message
from ...recipes.stages import DistillationConfig, PromptMix
from ..facts.extractors import NAME_ANSWER_KINDS
from ..facts.questions import QuestionFormatter
from ..passages import get_excerpts, select_trainable_passages
from ..public_data import get_dataset_identity, iter_general_prompts
from ..redaction import CorpusRedactor
from ..source import CorpusSource, GenerationStats, ModelRole
from ..splits import FactSplits
from ..templates import PROMPTS
from .explanations import build_explanation_tasks


def build_distillation_prompts(
    splits: FactSplits,
    redactor: CorpusRedactor,
    count: int,
    context_chars: int,
    notes: str | None,
    system_prompt: str | None = None,
) -> Iterator[Conversation]:
    """Yield prompts whose hint is `notes` or, if that is None, the relevant source. A hint is never an answer."""
    corpus = redactor.redacted_corpus
    pairs = chain.from_iterable(zip_longest(*map(QuestionFormatter(splits).build_qa_pairs, splits.new_train_facts)))
    evidence_by_fact_id = {fact.id: fact.ground_truth.evidence_lines for fact in splits.new_train_facts}

    def format_evidence(task: Task) -> str:
        lines = sorted(
            (path, line_number) for path, line_number in set(evidence_by_fact_id[task.fact]) if path in corpus.documents
        )
        return "\n".join(
            f"{path}:{line_number}:{corpus.documents[path].lines[line_number - 1]}" for path, line_number in lines
        )

    facts = ((task, format_evidence(task)) for task in pairs if task and task.kind not in NAME_ANSWER_KINDS)
    explanations = (
        (task, PROMPTS.render_template("excerpts", excerpts=get_excerpts(splits.index, passage)))
        for passage, task in build_explanation_tasks(select_trainable_passages(splits, context_chars), count)
    )
    for task, source in filter(None, chain.from_iterable(zip_longest(facts, explanations))):
        lines = (
            line
            for line in (source if notes is None else notes).split("\n")
            if not splits.mentions_held_out_symbol(line)
        )
        build_messages = partial(
            build_initial_messages,
            corpus.name,
            task.question,
            answer_slot=has_short_answer(task),
            system_prompt=system_prompt,
        )
        yield Conversation(
            messages=build_messages(),
            teacher_sees=build_messages("\n".join(lines)),
            kind=task.kind,
        )


@dataclass
class PromptSource(CorpusSource):
    """The base class of the prompt sources of `opd`."""

    mix_type = PromptMix
    record_type = Conversation

    stage: DistillationConfig

    @property
    def prompt_count(self) -> int:
        return self.stage.get_prompt_count(self.mix_name)


@dataclass
class PublicPromptSource(PromptSource):
    location: str

    def get_cache_inputs(self) -> object:
        return self.prompt_count, get_dataset_identity(self.location), PROMPTS.read_templates("mbpp*")

    def generate_records(self, stats: GenerationStats) -> Iterator[Conversation]:
        prompts = islice(iter_general_prompts(self.mix_name, self.location), self.prompt_count)
        return (Conversation(messages=[create_user_message(prompt)]) for prompt in prompts)


class Tulu3PromptSource(PublicPromptSource):
    name = "prompts-tulu3"
    mix_name = "tulu3"


class OpenThoughtsPromptSource(PublicPromptSource):
    name = "prompts-openthoughts"
    mix_name = "openthoughts"


class MbppPromptSource(PublicPromptSource):
    name = "prompts-mbpp"
    mix_name = "mbpp"
    counts_toward_epoch = False


@dataclass
class HintedPromptSource(PromptSource):
    name = "prompts-with_source"
    mix_name = "with_source"

    context_chars: int
    system_prompt: str | None

    def get_cache_inputs(self) -> object:
        prompts = PROMPTS.read_templates("ex[pc]*"), read_system_templates()
        return self.corpus.get_split_inputs(), self.prompt_count, self.context_chars, self._get_notes_inputs(), prompts

    def generate_records(self, stats: GenerationStats) -> Iterator[Conversation]:
        notes, stats.flops = self._build_notes()
        prompts = build_distillation_prompts(
            self.corpus.get_splits(),
            self.corpus.get_redactor(),
            self.prompt_count,
            self.context_chars,
            notes,
            self.system_prompt,
        )
        return stats.take_kept(prompts, self.prompt_count)

    def _get_notes_inputs(self) -> object:
        return None

    def _build_notes(self) -> tuple[str | None, float | None]:
        return None, 0.0


class NotesPromptSource(HintedPromptSource):
    name = "prompts-with_notes"
    mix_name = "with_notes"
    required_models = frozenset({ModelRole.POLICY})

    def _get_notes_inputs(self) -> object:
        return self.models.get_notes_inputs(self.stage.notes)

    def _build_notes(self) -> tuple[str | None, float | None]:
        return self.models.build_notes(self.stage.notes)
