"""Functions that use the corpus, each with tests that its reference solution passes in the sandbox."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest

from ...core.console import log_info
from ...core.hashing import derive_seed
from ...corpus.symbols.parser import Symbol
from ...environments.conversation import Conversation
from ...environments.sandbox import Sandbox
from ...environments.task import Task
from ...environments.templates import read_harness_templates
from ...environments.usage import check_imports
from ...inference.clients.base import CachedChatClient
from ...models.chat.messages import iter_tool_results
from ...recipes.stages import TaskMix
from ...recipes.usage import SandboxConfig, UsageDataConfig
from ..scripted.demonstration import build_closed_book_conversation, is_reproducible
from ..source import CorpusSource, GenerationStats, ModelRole, Row, sum_flops
from ..templates import PROMPTS
from ..usage.candidate import Candidate
from ..usage.demonstrations import preload_script_results, record_episodes
from ..usage.examples import iter_examples
from ..usage.inputs import InputPool
from ..usage.library import Library
from ..usage.slicing import iter_candidates
from ..usage.verification import RecordedCandidate, UsageTask, Verifier, build_answer_job
from ..usage.writer import CodeWriter, describe_candidate
from .replay import ReplayFilter
from .teacher_qa import get_teacher_inputs

VERSION = 1
TEMPERATURE = 0.7
DOCSTRING_TOKENS = 64
SNIPPET_TOKENS = 256
HELD_OUT_MODULUS = 8
EXAM_CANDIDATES_PER_TASK = 3
MAX_UNCHANGED_EXAMPLES = 100


class UsageConversation(Conversation):
    task: Task
    """The task with its tests, by which a re-study verifies the answer again. It is not trained on."""


@dataclass
class _UsageSource(CorpusSource):
    config: UsageDataConfig
    sandbox_config: SandboxConfig

    def __post_init__(self) -> None:
        if self.config.snippets or self.config.docstrings == "written":
            self.required_models = frozenset({ModelRole.TEACHER if self.models.teacher_config else ModelRole.POLICY})

    def get_cache_inputs(self) -> object:
        writer_inputs = self.required_models and (
            get_teacher_inputs(self.models.teacher_config),
            self.get_student_inputs(),
        )
        templates = PROMPTS.read_templates("usage*"), read_harness_templates()
        sandbox_inputs = Sandbox(self.sandbox_config).get_cache_inputs()
        return VERSION, self.config, self.models.seed, writer_inputs or None, templates, sandbox_inputs

    def get_skip_reason(self) -> str | None:
        if not self.sandbox_config.python:
            return "sandbox.python is not set"
        has_python = any(path.endswith(".py") for path in self.corpus.original.documents)
        return None if has_python and self._library.top_level_modules else "the corpus has no Python package or module"

    def check_prerequisites(self) -> None:
        check_imports(self._sandbox, self._library.top_level_modules[:1])

    def format_size_estimate(self) -> str:
        return (
            f"functions from up to {self.config.examples:,} examples, and {self.config.snippets} for each public symbol"
        )

    def build_exam(self) -> list[Task]:
        candidates = [candidate for candidate in self._example_candidates if self._is_held_out(candidate)]
        candidates = candidates[: EXAM_CANDIDATES_PER_TASK * self.config.held_out]
        items = self._verify_examples(candidates, GenerationStats())[: self.config.held_out]
        return [item.task.model_copy(update={"part": "usage"}) for item in items]

    @cached_property
    def _library(self) -> Library:
        return Library(self.corpus.get_router().context.index)

    @cached_property
    def _sandbox(self) -> Sandbox:
        sandbox = self.corpus.get_router().context.sandbox
        assert sandbox is not None
        return sandbox

    @cached_property
    def _example_candidates(self) -> list[Candidate]:
        """The distinct functions in the corpus's examples, with one for each API before a second for any."""
        examples = sorted(iter_examples(self.corpus.original), key=lambda example: example.kind == "test")
        candidates = _merge_duplicates(chain.from_iterable(iter_candidates(item, self._library) for item in examples))
        by_api = defaultdict(list)
        for candidate in candidates:
            by_api[candidate.apis[-1]].append(candidate)
        ranks = {symbol: rank for rank, symbol in enumerate(self._library.index.by_importance)}
        groups = (by_api[api] for api in sorted(by_api, key=lambda api: ranks.get(api, len(ranks))))
        return list(filter(None, chain.from_iterable(zip_longest(*groups))))

    def _is_held_out(self, candidate: Candidate) -> bool:
        """Decide by the solution alone, so that no version of the corpus trains on another version's exam."""
        return bool(self.config.held_out) and derive_seed(candidate.key) % HELD_OUT_MODULUS == 0

    def _is_new(self, candidate: Candidate) -> bool:
        symbol_name = self._library.index.get_qualified_name(candidate.apis[-1])
        return any(map(self.corpus.get_splits().is_new, (symbol_name, candidate.source.path)))

    def _generate_tasks(self, stats: GenerationStats) -> list[UsageTask]:
        candidates = [item for item in self._example_candidates if not self._is_held_out(item)]
        items = self._verify_examples(list(filter(self._is_new, candidates))[: self.config.examples], stats)
        # A re-study may have few new examples, and it still needs inputs and prompts.
        unchanged_candidates = [item for item in candidates if not self._is_new(item)][:MAX_UNCHANGED_EXAMPLES]
        examples = items + self._verify_examples(unchanged_candidates, GenerationStats(), is_trained=False)
        pool, symbols = InputPool(examples, self._library), self._select_symbols()
        used_apis = {item.candidate.apis[-1] for item in examples}
        signature_candidates = (pool.build_candidate(symbol) for symbol in symbols if symbol not in used_apis)
        signature_items = self._verify_examples(self._select_trainable(signature_candidates, examples, stats), stats)
        items, examples = items + signature_items, examples + signature_items
        return items + self._generate_snippets(symbols, examples, pool, stats) if self.config.snippets else items

    def _select_symbols(self) -> list[Symbol]:
        index, splits = self._library.index, self.corpus.get_splits()
        symbols = [
            symbol
            for symbol in self._library.public_symbols
            if splits.is_new(name := index.get_qualified_name(symbol)) and not splits.mentions_held_out_symbol(name)
        ]
        return symbols[: self.config.symbols]

    def _select_trainable(
        self, candidates: Iterable[Candidate | None], known_items: Sequence[UsageTask], stats: GenerationStats
    ) -> list[Candidate]:
        candidates, known_keys = list(filter(None, candidates)), {item.candidate.key for item in known_items}
        new_candidates = (item for item in _merge_duplicates(candidates) if item.key not in known_keys)
        trainable_candidates = [item for item in new_candidates if not self._is_held_out(item)]
        stats.filter_counts += Counter({"duplicate or held out": len(candidates) - len(trainable_candidates)})
        return trainable_candidates

    def _generate_snippets(
        self, symbols: Sequence[Symbol], examples: Sequence[UsageTask], pool: InputPool, stats: GenerationStats
    ) -> list[UsageTask]:
        client, verifier = self._create_client(SNIPPET_TOKENS), self._create_verifier(stats)
        writer = self._create_writer(client, stats, self.models.seed)
        snippets = self._select_trainable(
            writer.write_snippets(symbols, self.config.snippets, examples), examples, stats
        )
        self._add_flops(client, stats)
        recorded_snippets = self._create_verifier(GenerationStats()).record_candidates(snippets)
        # A small model often writes a valid function and calls it with arguments of the wrong type.
        recorded_keys = {item.candidate.key for item in recorded_snippets}
        failed_snippets = (item for item in snippets if item.key not in recorded_keys)
        retries = [replace(item, cases=pool.build_cases(item) or item.cases) for item in failed_snippets]
        return verifier.verify_candidates(recorded_snippets + verifier.record_candidates(retries))

    def _verify_examples(
        self, candidates: Sequence[Candidate], stats: GenerationStats, is_trained: bool = True
    ) -> list[UsageTask]:
        if not candidates:
            return []
        log_info(f"{self.name}: running {len(candidates):,} functions in the sandbox")
        verifier = self._create_verifier(stats)
        recorded_candidates = verifier.record_candidates(candidates)
        candidates = [item.candidate for item in recorded_candidates]
        if self.config.docstrings == "written" and is_trained:
            client = self._create_client(DOCSTRING_TOKENS)
            # The seed is fixed, so that runs with different seeds have the same exam.
            candidates = self._create_writer(client, stats, 0).write_docstrings(candidates)
            self._add_flops(client, stats)
        else:
            candidates = list(map(describe_candidate, candidates))
        observations = (item.observations for item in recorded_candidates)
        return verifier.verify_candidates(list(map(RecordedCandidate, candidates, observations)))

    def _create_verifier(self, stats: GenerationStats) -> Verifier:
        return Verifier(self._sandbox, self._library, stats.filter_counts)

    def _create_writer(self, client: CachedChatClient, stats: GenerationStats, seed: int) -> CodeWriter:
        is_teacher = self.models.teacher_config is not None
        return CodeWriter(client, self._library, stats.filter_counts, seed, is_teacher)

    def _create_client(self, max_tokens: int) -> CachedChatClient:
        if teacher_config := self.models.teacher_config:
            return self.models.create_teacher_client(teacher_config)
        return self.models.create_student_client(False, max_tokens, TEMPERATURE)

    def _add_flops(self, client: CachedChatClient, stats: GenerationStats) -> None:
        stats.flops = sum_flops(
            [stats.flops, self.models.compute_flops(client.token_count, self.models.teacher_config)]
        )


@dataclass
class UsageTaskSource(_UsageSource):
    name = "tasks-usage"
    mix_name = "usage"
    mix_type = TaskMix
    record_type = Task

    def generate_records(self, stats: GenerationStats) -> Iterator[Task]:
        return stats.count_kept(item.task for item in self._generate_tasks(stats))


@dataclass
class UsageSource(_UsageSource):
    name = "usage"
    record_type = Conversation

    def generate_records(self, stats: GenerationStats) -> Iterator[Conversation]:
        return stats.count_kept(self._iter_conversations(self._generate_tasks(stats), stats))

    def refresh_row(self, row: Row, replay_filter: ReplayFilter) -> Row | None:
        return self.refresh_rows([row], replay_filter)[0]

    def refresh_rows(self, rows: Iterable[Row], replay_filter: ReplayFilter) -> list[Row | None]:
        """Keep a row if its API and example are unchanged, its answer passes, and its tools repeat their output."""
        rows, splits, verifier = list(rows), self.corpus.get_splits(), self._create_verifier(GenerationStats())
        conversations = {
            index: conversation
            for index, conversation in enumerate(map(UsageConversation.model_validate, rows))
            if replay_filter.is_subject_current(conversation) and not splits.is_new(conversation.path)
        }
        results = verifier.run_jobs([build_answer_job(item.task, item.task.answer) for item in conversations.values()])
        calls = (call for item in conversations.values() for call, _ in iter_tool_results(item.messages))
        scripts = [str(call.arguments["code"]) for call in calls if call.name == "run_python"]
        toolset = preload_script_results(self.corpus.get_router(), verifier, scripts).context.toolset
        current_indices = {
            index
            for (index, conversation), result in zip(conversations.items(), results, strict=True)
            if result.succeeded and is_reproducible(conversation, toolset)
        }
        return [row if index in current_indices else None for index, row in enumerate(rows)]

    def _iter_conversations(self, items: Sequence[UsageTask], stats: GenerationStats) -> Iterator[Conversation]:
        router, rng = self.corpus.get_router(), random.Random(self.models.seed)
        for task, _, _ in items:
            yield UsageConversation(**dict(build_closed_book_conversation(router, task, task.answer)), task=task)
        sample = rng.sample(items, min(len(items), self.config.episodes))
        episodes = record_episodes(sample, router, self._create_verifier(stats), self.config.repairs, rng)
        for item, episode in zip(sample, episodes, strict=True):
            if episode:
                yield UsageConversation(**dict(episode), task=item.task)


def _merge_duplicates(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return the first candidate of each solution, with the cases that the same file gives for it."""
    merged: dict[str, Candidate] = {}
    for candidate in candidates:
        first = merged.setdefault(candidate.key, candidate)
        if first.source.path == candidate.source.path and first.apis == candidate.apis:
            merged[candidate.key] = replace(first, cases=tuple(dict.fromkeys(first.cases + candidate.cases)))
    return list(merged.values())
