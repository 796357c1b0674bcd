"""Scripted practice episodes, run with the same agent loop and tools as the exam."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

from ...agent.loop import StepBudget, build_initial_messages
from ...core.concurrency import run_coroutine
from ...corpus.symbols.index import SymbolIndex
from ...corpus.symbols.languages import detect_language
from ...corpus.symbols.parser import Symbol
from ...environments.base import EnvironmentContext
from ...environments.conversation import Conversation
from ...environments.registry import EnvironmentRouter
from ...environments.sandbox import Sandbox
from ...environments.task import Task
from ...environments.templates import read_harness_templates
from ...environments.tools.base import CorpusToolset
from ...environments.tools.code import CodeToolset
from ...environments.tools.files import MAX_LINE_CHARS
from ...environments.tools.registry import create_toolset
from ...models.chat.renderer import Renderer
from ...recipes.data import PracticeDataConfig
from ...recipes.schema import HarnessConfig, RestudyConfig
from ...recipes.stages import TaskMix
from ..facts.augmentation import TaskAugmenter
from ..facts.mutation import inject_default_values, inject_raise_statements, mutate_default_values
from ..redaction import CorpusRedactor
from ..scripted.code_search import ScriptedCodeSearchClient
from ..scripted.paper_search import ScriptedPaperSearchClient
from ..source import CorpusSource, GenerationStats
from ..splits import FactSplits, interleave_by_kind
from ..tasks.references import build_paper_tasks
from ..templates import PROMPTS

MAX_STEPS = 5
LONG_FUNCTION_LINES = 10
type ScriptedTask = tuple[Task, ScriptedCodeSearchClient | ScriptedPaperSearchClient, CorpusToolset]
"""A task, the scripted client that solves it, and its toolset."""


def build_practice_tasks(splits: FactSplits, redactor: CorpusRedactor, config: PracticeDataConfig) -> Iterator[Task]:
    if splits.index.corpus.is_literature:
        return build_paper_tasks(redactor.redacted_corpus)
    return (augmented_task.task for augmented_task in TaskAugmenter(splits, config))


def generate_demonstrations(
    splits: FactSplits,
    redactor: CorpusRedactor,
    harness_config: HarnessConfig,
    renderer: Renderer,
    config: PracticeDataConfig,
    filter_counts: Counter[str],
    sandbox: Sandbox | None = None,
) -> Iterator[Conversation]:
    corpus_name = splits.index.corpus.name
    initial_messages = build_initial_messages(
        corpus_name, "", answer_slot=not splits.index.corpus.is_literature, system_prompt=harness_config.system_prompt
    )
    count_prefix_tokens = cache(lambda tools: len(renderer.render_prompt(initial_messages, tools)))
    toolset = create_toolset(redactor.redacted_index, harness_config, sandbox)
    scripted_tasks = (
        _iter_code_searches(splits, toolset, config)
        if isinstance(toolset, CodeToolset)
        else _iter_paper_searches(toolset)
    )
    for task, client, tools in scripted_tasks:
        if filter_counts["kept"] == config.episodes:
            return
        router = EnvironmentRouter(EnvironmentContext(splits.index, tools))
        messages = run_coroutine(router.run_rollout(client, task, StepBudget(MAX_STEPS), 0)).episode.messages
        token_count = len(renderer.render_prompt(messages, tools.tools)) - count_prefix_tokens(tools.tools)
        if not client.succeeded:
            filter_counts["evidence not found"] += 1
        elif token_count > config.max_tokens:
            filter_counts["too long"] += 1
        else:
            filter_counts["kept"] += 1
            yield Conversation.from_episode(messages, tools, task)


def _iter_paper_searches(toolset: CorpusToolset) -> Iterator[ScriptedTask]:
    return ((task, ScriptedPaperSearchClient(task), toolset) for task in build_paper_tasks(toolset.corpus))


def _iter_code_searches(
    splits: FactSplits, original_toolset: CodeToolset, config: PracticeDataConfig
) -> Iterator[ScriptedTask]:
    # The client is given the corpus's main language, but not the file that contains the answer.
    language_counts = Counter(filter(None, (detect_language(symbol.path) for symbol in splits.index.symbols)))
    sampled_facts = (
        augmented_task.fact for augmented_task in islice(TaskAugmenter(splits, config), 2 * config.episodes)
    )
    default_facts = {f.id: f for f in sampled_facts if f and f.kind == "default" and f.id not in splits.test_facts}
    harness_config, rng = original_toolset.harness_config, random.Random(0)
    mutated_corpus, changed_facts = mutate_default_values(
        original_toolset.corpus, default_facts.values() if config.changed else (), "practice"
    )
    injected_facts = []
    for kind, inject in (("raises", inject_raise_statements), ("default", inject_default_values)):
        mutated_corpus, facts = inject(mutated_corpus, splits.index, _select_injection_targets(splits, config, kind))
        injected_facts += facts
    mutated_toolset = CodeToolset(SymbolIndex(mutated_corpus), harness_config, original_toolset.sandbox)
    injected_ids = {fact.id for fact in injected_facts}
    for task, query, fact in TaskAugmenter(splits, config, injected_facts):
        toolset = mutated_toolset if task.fact in injected_ids else original_toolset
        if fact and fact.id in changed_facts and rng.random() < config.changed:
            toolset, fact = mutated_toolset, changed_facts[fact.id]
            task = task.model_copy(update={"answer": fact.ground_truth.answer, "accepted": fact.ground_truth.accepted})
        # Held-out lines are blank in tool output, so a search whose evidence includes one never succeeds.
        documents = (mutated_corpus if toolset is mutated_toolset else splits.index.corpus).documents
        evidence_lines = [
            f"{line_number}:{documents[path].lines[line_number - 1][:MAX_LINE_CHARS]}"
            for path, line_number in (fact.ground_truth.evidence_lines if fact else ())
        ]
        yield (
            task,
            ScriptedCodeSearchClient(
                task, query, evidence_lines, language_counts.most_common(1)[0][0], harness_config.read_lines
            ),
            toolset,
        )


def _select_injection_targets(splits: FactSplits, config: PracticeDataConfig, kind: str) -> list[Symbol]:
    """Return the functions to inject facts into, enough to make a rare `kind` as frequent as the others."""
    kind_counts = Counter(fact.kind for fact in splits.demonstration_facts)
    if not config.changed or kind not in (splits.config.kinds or [kind]):
        return []
    evaluated_symbols = {fact.symbol for _, fact in splits.test_facts.values()} | {
        fact.symbol for fact in splits.validation_facts
    }
    candidates = dict.fromkeys(
        fact.symbol for fact in interleave_by_kind(splits.demonstration_facts) if fact.symbol not in evaluated_symbols
    )
    missing_count = config.episodes // max(1, len(kind_counts)) - kind_counts[kind]
    # Long functions come first, because they require continuation reads.
    functions = sorted(
        (s for s in candidates if s.kind == "function"), key=lambda s: s.end_line - s.name_line < LONG_FUNCTION_LINES
    )
    return functions[: max(0, 2 * missing_count)]


@dataclass
class _PracticeSource(CorpusSource):
    config: PracticeDataConfig
    validation_question_count: int

    def _get_task_inputs(self) -> object:
        templates = PROMPTS.read_templates("casual*")
        return self.corpus.get_split_inputs(), self.validation_question_count, self.config, templates


@dataclass
class DemonstrationSource(_PracticeSource):
    name = "practice"
    record_type = Conversation

    harness_config: HarnessConfig

    def get_cache_inputs(self) -> object:
        prompts = read_harness_templates(), create_toolset(SymbolIndex(self.corpus.original), self.harness_config).tools
        return self._get_task_inputs(), self.models.get_policy_identity(), prompts

    def generate_records(self, stats: GenerationStats) -> Iterator[Conversation]:
        return generate_demonstrations(
            self.corpus.get_splits(),
            self.corpus.get_redactor(),
            self.harness_config,
            self.models.get_renderer(),
            self.config,
            stats.filter_counts,
            self.corpus.get_router().context.sandbox,
        )

    def get_restudy_scale(self, config: RestudyConfig) -> float:
        return config.practice


@dataclass
class PracticeTaskSource(_PracticeSource):
    name = "tasks-practice"
    mix_name = "practice"
    mix_type = TaskMix
    record_type = Task

    task_count: int

    def get_cache_inputs(self) -> object:
        return self._get_task_inputs(), self.task_count

    def generate_records(self, stats: GenerationStats) -> Iterator[Task]:
        return stats.take_kept(
            build_practice_tasks(self.corpus.get_splits(), self.corpus.get_redactor(), self.config), self.task_count
        )
