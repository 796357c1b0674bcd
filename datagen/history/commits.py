"""Turns commits into localization tasks, and holds out the latest."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from ...corpus.history import Commit, History
from ...environments.localization import Location
from ...environments.task import Task
from ...recipes.history import HistoryDataConfig

COMMIT_KIND = "localization"  # As for a SWE-bench row, so that a stored exam is read back with its scorer.
EXAM_PART = "latest commits"
MAX_HELD_OUT_SHARE = 0.2
UNTESTED_AGE_FACTOR = 4
"""A commit that changes no test less often resolves an issue, so it ranks like one that is this much older."""


class CommitSplits:
    def __init__(self, history: History, config: HistoryDataConfig) -> None:
        self._history, self._config = history, config

    @cached_property
    def held_out_tasks(self) -> list[Task]:
        changes = self._history.changes
        count = min(self._config.held_out, int(MAX_HELD_OUT_SHARE * len(changes)))
        tasks = islice(_iter_distinct_tasks(self._history.iter_commits(changes), set()), count)
        return [task.model_copy(update={"part": EXAM_PART}) for task in tasks]

    @cached_property
    def train_tasks(self) -> list[Task]:
        """The tasks of the commits that are no later than any held-out one, most useful first."""
        return list(islice(self._iter_train_tasks(), self._config.commits))

    def has_train_tasks(self) -> bool:
        """Return whether `train_tasks` is not empty, without reading every diff."""
        return any(self._iter_train_tasks())

    def _iter_train_tasks(self) -> Iterator[Task]:
        held_out_ids = {task.id for task in self.held_out_tasks}
        changes = self._history.changes
        indices = [index for index, change in enumerate(changes) if _get_task_id(change.entry.id) in held_out_ids]
        ranked_changes = sorted(
            enumerate(changes[max(indices, default=-1) + 1 :], 1),
            key=lambda item: item[0] * (1 if item[1].changes_tests else UNTESTED_AGE_FACTOR),
        )
        commits = self._history.iter_commits(change for _, change in ranked_changes)
        held_out_titles = {get_title(task).lower() for task in self.held_out_tasks}
        return _iter_distinct_tasks(commits, held_out_titles)


def get_title(task: Task) -> str:
    return task.question.partition("\n")[0]


def get_changed_functions(task: Task, path: str) -> list[str]:
    return [name for function_path, _, name in (f.rpartition(":") for f in task.functions) if function_path == path]


def format_locations(task: Task, with_functions: bool) -> str:
    """Return a line for each file of `task`, optionally with its most changed function."""
    names = (get_changed_functions(task, path)[:1] if with_functions else [] for path in task.files)
    return "\n".join(Location(path, *name).format_line() for path, name in zip(task.files, names, strict=True))


def _iter_distinct_tasks(commits: Iterable[Commit], seen_titles: set[str]) -> Iterator[Task]:
    """Yield one task per subject, since a cherry-pick repeats a commit."""
    for commit in commits:
        task_id = _get_task_id(commit.id)
        task = Task(
            id=task_id,
            fact=task_id,
            kind=COMMIT_KIND,
            question=commit.message,
            answer="\n".join(commit.files),
            files=commit.files,
            functions=commit.functions,
            created_at=commit.date.isoformat(),
        )
        if (title := get_title(task).lower()) not in seen_titles:
            seen_titles.add(title)
            yield task


def _get_task_id(commit_id: str) -> str:
    return f"commit-{commit_id[:12]}"
