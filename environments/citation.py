"""Questions with a long reference answer and no rubric. The score is a proxy that needs no judge."""

from .base import Environment, Score
from .rollout import Rollout
from .scorers.citation import cites_path
from .task import Task


class CitationEnvironment(Environment):
    """An answer passes if it cites one of the files that the reference answer names."""

    @staticmethod
    def accepts_task(task: Task) -> bool:
        return task.match == "citation"

    def get_source_paths(self, task: Task) -> list[str]:
        return task.files

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        return Score.from_value(any(cites_path(rollout.episode.answer, path, self.corpus) for path in task.files))
