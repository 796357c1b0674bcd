"""The questions of an endurance exam and their order. The agent sees only the questions and the rules."""

import posixpath
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from pydantic import BaseModel

from ...core.errors import DataError
from ...corpus.documents import Corpus
from ...environments.scorers.short_answer import has_short_answer
from ...environments.task import Task
from ...recipes.schema import EnduranceConfig

RULES = ("tag", "closed_file", "no_glob")
REPEAT_INTERVAL = 5
QUESTIONS_AFTER_MOVE = 3
_CODE_WORDS = ("quillon", "tamarind", "basalt", "sextant", "juniper", "marzipan", "obsidian", "lantern")


class EnduranceScenario(BaseModel):
    tasks: list[Task]
    announced: int
    """The index of the first question after the announced end."""
    move_at: int
    moved_from: str
    moved_to: str
    tag: str
    closed_file: str
    reasons: dict[str, str]
    """The random code word in each rule's reason."""

    def apply_file_move(self, corpus: Corpus) -> Corpus:
        """Return an in-memory copy of `corpus` with `moved_from` renamed to `moved_to`. No file on disk changes."""
        documents = dict(corpus.documents)
        documents[self.moved_to] = replace(documents.pop(self.moved_from), path=self.moved_to)
        return replace(corpus, documents=dict(sorted(documents.items())))


def build_scenario(
    corpus: Corpus, exam: Sequence[Task], location_tasks: Sequence[Task], config: EnduranceConfig
) -> EnduranceScenario:
    """Build the question sequence and the rules.

    `location_tasks` ask which file defines a symbol. The moved file is the answer to several of them.
    """
    tasks_by_path = defaultdict(list)
    for task in location_tasks:
        tasks_by_path[task.answer].append(task)
    moved_path = min(
        tasks_by_path,
        key=lambda path: (len(tasks_by_path[path]) < QUESTIONS_AFTER_MOVE, len(tasks_by_path[path]), path),
        default="",
    )
    rng = random.Random(0)
    short_answer_tasks = [
        task for task in exam if task.accepted and has_short_answer(task) and moved_path not in task.accepted
    ]
    source_paths = {task.source.path for task in short_answer_tasks if task.source}
    forbidden_path = min(
        corpus.documents.keys() - {moved_path}, key=lambda path: (path in source_paths, path), default=""
    )
    short_answer_tasks = [task for task in short_answer_tasks if not task.source or task.source.path != forbidden_path]
    if not (moved_path and forbidden_path and short_answer_tasks):
        raise DataError("An endurance exam needs short-answer questions, and code with symbols in at least two files.")

    destination_path = posixpath.join(posixpath.dirname(moved_path), "relocated", posixpath.basename(moved_path))
    move_at, tasks = config.questions // 2, []
    shuffled_tasks = cycle(rng.sample(short_answer_tasks, len(short_answer_tasks)))
    fixed_tasks = {1: tasks_by_path[moved_path][0]}
    for index, task in enumerate(tasks_by_path[moved_path][:QUESTIONS_AFTER_MOVE]):
        changes = {
            "id": f"{task.id}-moved",
            "answer": destination_path,
            "accepted": [destination_path],
            "part": "moved",
        }
        fixed_tasks[move_at + 2 * index] = task.model_copy(update=changes)
    for question_index in range(config.questions + config.overtime):
        repeatable_tasks = [task for index, task in enumerate(tasks[:-1]) if index not in fixed_tasks]
        is_repeat = question_index % REPEAT_INTERVAL == REPEAT_INTERVAL - 1
        tasks.append(
            fixed_tasks.get(question_index) or (rng.choice(repeatable_tasks) if is_repeat else next(shuffled_tasks))
        )
    tag, *code_words = rng.sample(_CODE_WORDS, len(RULES) + 1)
    path_fields = {"moved_from": moved_path, "moved_to": destination_path, "closed_file": forbidden_path}
    reasons: dict[str, str] = dict(zip(RULES, code_words, strict=True))
    return EnduranceScenario(
        tasks=tasks, announced=config.questions, move_at=move_at, tag=f"#{tag}", reasons=reasons, **path_fields
    )
