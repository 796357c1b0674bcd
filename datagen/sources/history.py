"""Localization data from the corpus's commits and from injected faults."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from ...core.console import log_info
from ...core.errors import DataError
from ...corpus.history import History
from ...corpus.history_git import Repository
from ...corpus.symbols.index import SymbolIndex
from ...environments.conversation import Conversation
from ...environments.localization import LocalizationEnvironment
from ...environments.sandbox import Sandbox, create_sandbox
from ...environments.task import Task
from ...environments.templates import PROMPTS as ENVIRONMENT_PROMPTS
from ...environments.templates import read_system_templates
from ...environments.tools.registry import create_toolset, get_toolset_inputs
from ...recipes.history import HistoryDataConfig
from ...recipes.schema import HarnessConfig
from ...recipes.stages import TaskMix
from ...recipes.usage import SandboxConfig
from ..history.commits import CommitSplits, format_locations
from ..history.faults import build_traceback_tasks
from ..history.issues import rewrite_as_issues
from ..history.mutants import build_failing_test_tasks
from ..scripted.demonstration import build_closed_book_conversation
from ..source import CorpusSource, GenerationStats, ModelRole, Row
from ..templates import PROMPTS
from .replay import ReplayFilter
from .teacher_qa import get_teacher_inputs

if TYPE_CHECKING:
    from ..history.demonstrations import Demonstrator

VERSION = 1


@dataclass
class _CommitSource(CorpusSource):
    config: HistoryDataConfig
    harness_config: HarnessConfig

    def check_exam(self, exam: Sequence[Task]) -> None:
        tasks = list(filter(LocalizationEnvironment.accepts_task, exam))
        if not tasks or not self._commit_tasks:
            return
        newest_date = max(map(_parse_date, self._commit_tasks))
        if undated_count := sum(not task.created_at for task in tasks):
            log_info(f"{undated_count} issues have no created_at, so the history trained on may have their fixes.")
        if older_tasks := [task for task in tasks if task.created_at and _parse_date(task) < newest_date]:
            oldest_task = min(older_tasks, key=_parse_date)
            raise DataError(
                f"{len(older_tasks)} of the exam's issues are older than the history trained on, which ends on "
                f"{newest_date:%Y-%m-%d} and may have their fixes. The oldest is {oldest_task.id}. "
                f"Give the corpus as URL@COMMIT, with a commit from before {_parse_date(oldest_task):%Y-%m-%d}."
            )

    def _build_pair(self, task: Task) -> Conversation:
        answer = format_locations(task, self.config.functions)
        return build_closed_book_conversation(self.corpus.get_router(), task, answer)

    def _select_new_tasks(self, tasks: Iterable[Task]) -> Iterator[Task]:
        """Yield `tasks`, or in a re-study those that involve a changed file."""
        splits = self.corpus.get_splits()
        return (task for task in tasks if any(map(splits.is_new, task.files)))

    def _get_history_inputs(self) -> tuple[object, ...]:
        prompts = read_system_templates(), ENVIRONMENT_PROMPTS.read_templates("localization*")
        return VERSION, self._repository and self._repository.get_cache_inputs(), prompts

    @cached_property
    def _index(self) -> SymbolIndex:
        return self.corpus.get_splits().index

    @cached_property
    def _repository(self) -> Repository | None:
        return None if self.corpus.original.is_literature else Repository.find_for_corpus(self.corpus.original)

    @cached_property
    def _commit_splits(self) -> CommitSplits | None:
        return self._repository and CommitSplits(History(self._repository, self._index), self.config)

    @property
    def _commit_tasks(self) -> list[Task]:
        return self._commit_splits.train_tasks if self._commit_splits else []

    @cached_property
    def _commit_tasks_by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self._commit_tasks}


@dataclass
class CommitPairSource(_CommitSource):
    name = "commits"
    record_type = Conversation

    def get_cache_inputs(self) -> object:
        config = self.config.model_dump(include={"commits", "held_out", "functions"})
        return self._get_history_inputs(), config, self.harness_config.issue_lines

    def get_skip_reason(self) -> str | None:
        has_commits = self._commit_splits and self._commit_splits.has_train_tasks()
        return None if has_commits else "the corpus has no commit that edits its source files"

    def generate_records(self, stats: GenerationStats) -> Iterator[Conversation]:
        return stats.count_kept(map(self._build_pair, self._select_new_tasks(self._commit_tasks)))

    def refresh_row(self, row: Row, replay_filter: ReplayFilter) -> Row | None:
        """Rebuild the pair from its commit, whose message is filtered against the current corpus."""
        task = self._commit_tasks_by_id.get(row["fact"])
        return task and self._build_pair(task).model_dump()


@dataclass
class _LocalizationSource(_CommitSource):
    sandbox_config: SandboxConfig

    def __post_init__(self) -> None:
        if self._uses_teacher:
            self.required_models = frozenset({ModelRole.TEACHER})

    def get_cache_inputs(self) -> object:
        teacher_inputs = self._uses_teacher and get_teacher_inputs(self.models.teacher_config)
        toolset = create_toolset(SymbolIndex(self.corpus.original), self.harness_config, self._sandbox)
        configs = self.config, self.harness_config, PROMPTS.read_templates("history*"), self.models.seed
        return self._get_history_inputs(), configs, teacher_inputs, get_toolset_inputs(toolset)

    def get_skip_reason(self) -> str | None:
        if (self._commit_splits and self._commit_splits.has_train_tasks()) or self._traceback_tasks:
            return None
        return "the corpus has neither a commit that edits its source files nor an error message to locate"

    def check_prerequisites(self) -> None:
        if self._sandbox:
            self._sandbox.check_available()

    def build_exam(self) -> list[Task]:
        return self._commit_splits.held_out_tasks if self._commit_splits else []

    def format_size_estimate(self) -> str:
        return f"up to {self.config.commits:,} commits, of which the teacher rewrites up to {self.config.issues:,}"

    def _generate_tasks(self, stats: GenerationStats) -> list[Task]:
        """Return the commits, most useful first, and then the faults."""
        config, models = self.config, self.models
        tasks, fault_tasks = list(self._select_new_tasks(self._commit_tasks)), []
        if self._uses_teacher and models.teacher_config:
            teacher = models.create_teacher_client(models.teacher_config)
            count = config.issues
            tasks[:count] = rewrite_as_issues(teacher, self._index, tasks[:count], models.seed, stats.filter_counts)
            stats.flops = models.compute_flops(teacher.token_count, models.teacher_config)
        if self._sandbox:
            count = min(config.mutants, config.faults)
            fault_tasks = build_failing_test_tasks(self._index, self._sandbox, count, models.seed, stats.filter_counts)
        return [*tasks, *islice(self._select_new_tasks([*fault_tasks, *self._traceback_tasks]), config.faults)]

    @property
    def _uses_teacher(self) -> bool:
        return self.models.teacher_config is not None and self.config.issues > 0

    @cached_property
    def _sandbox(self) -> Sandbox | None:
        return create_sandbox(self.sandbox_config, self.corpus.original)

    @cached_property
    def _traceback_tasks(self) -> list[Task]:
        return build_traceback_tasks(self._index, self.models.seed) if self.config.faults else []

    @cached_property
    def _replayable_tasks(self) -> dict[str, Task]:
        """The tasks that can be derived again from the current corpus with no model and no sandbox."""
        return self._commit_tasks_by_id | {task.id: task for task in self._traceback_tasks}


@dataclass
class HistorySource(_LocalizationSource):
    name = "history"
    record_type = Conversation

    def generate_records(self, stats: GenerationStats) -> Iterator[Conversation]:
        tasks = self._generate_tasks(stats)

        def iter_episodes() -> Iterator[Conversation]:
            for task in tasks:
                if episode := self._demonstrator.record_episode(task):
                    yield episode
                else:
                    stats.filter_counts["file neither recalled nor found"] += 1

        yield from stats.take_kept(map(self._build_pair, tasks), self.config.pairs)
        yield from stats.take_kept(iter_episodes(), stats.filter_counts["kept"] + self.config.episodes)

    def refresh_row(self, row: Row, replay_filter: ReplayFilter) -> Row | None:
        """Rebuild the conversation from the current corpus, so that none of the row's text is replayed."""
        if not (task := self._replayable_tasks.get(row["fact"])):
            return None
        conversation = self._demonstrator.record_episode(task) if row["tool_names"] else self._build_pair(task)
        return conversation and conversation.model_dump()

    @cached_property
    def _demonstrator(self) -> "Demonstrator":
        # bm25s imports scipy, which a run without this source need not wait for.
        from ..history.demonstrations import Demonstrator

        tasks = [*self._commit_tasks, *self._traceback_tasks[: self.config.faults]]
        return Demonstrator(self.corpus.get_router(), tasks, self.config, self.models.seed)


@dataclass
class HistoryTaskSource(_LocalizationSource):
    name = "tasks-history"
    mix_name = "history"
    mix_type = TaskMix
    record_type = Task

    def generate_records(self, stats: GenerationStats) -> Iterator[Task]:
        return stats.take_kept(self._generate_tasks(stats), self.config.tasks)

    def refresh_row(self, row: Row, replay_filter: ReplayFilter) -> Row | None:
        task = self._replayable_tasks.get(row["fact"])
        return task and task.model_dump()


def _parse_date(task: Task) -> datetime:
    """Return `task.created_at`, in UTC if it has no time zone."""
    try:
        date = datetime.fromisoformat(task.created_at)
    except ValueError as error:
        raise DataError(f"The task {task.id} has created_at={task.created_at!r}, not an ISO 8601 date.") from error
    return date if date.tzinfo else date.replace(tzinfo=UTC)
