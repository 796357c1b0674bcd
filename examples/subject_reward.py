"""A plugin that rewards a short commit subject that has the keywords in the task's `answer`."""

from studyhall.environments.base import Environment, Score
from studyhall.environments.registry import register_environment
from studyhall.environments.rollout import Rollout
from studyhall.environments.task import Task

MAX_SUBJECT_CHARS = 50


@register_environment
class CommitSubjectEnvironment(Environment):
    @staticmethod
    def accepts_task(task: Task) -> bool:
        return task.kind == "commit-subject"

    def format_question(self, task: Task) -> str:
        return f"Write a one-line commit subject for this change: {task.question}"

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        subject, keywords = rollout.episode.answer.lower(), task.answer.lower().split()
        keyword_share = sum(keyword in subject for keyword in keywords) / max(len(keywords), 1)
        return Score.from_value(keyword_share * min(1, MAX_SUBJECT_CHARS / len(subject)))
