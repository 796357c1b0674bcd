"""Demonstrations of localization: recall files, rank them together with search hits, check, and choose."""

import random
import re
from collections import Counter
from collections.abc import Sequence

from ...core.hashing import derive_seed
from ...corpus.search.ranked import TermIndex
from ...corpus.search.terms import extract_terms
from ...environments.conversation import Conversation
from ...environments.localization import Location
from ...environments.registry import EnvironmentRouter
from ...environments.task import Task
from ...recipes.history import HistoryDataConfig
from ..scripted.demonstration import Script, create_call_turn, record_demonstration
from .commits import get_changed_functions, get_title

NEIGHBOR_COUNT = 20
MIN_SECOND_VOTE_SHARE = 0.8
MAX_QUERY_CHARS = 200
READ_LINE_COUNT = 20
ANSWER_FILE_COUNT = 3
_HIT = re.compile(r"^(.+?):(\d+):(?: (.*))?$", re.MULTILINE)


class Demonstrator:
    def __init__(self, router: EnvironmentRouter, tasks: Sequence[Task], config: HistoryDataConfig, seed: int) -> None:
        """`tasks` are all the training tasks, from which the recalled files are derived."""
        self._router, self._tasks, self._config, self._seed = router, tasks, config, seed
        self._title_index = TermIndex(extract_terms(get_title(task)) for task in tasks)

    def record_episode(self, task: Task) -> Conversation | None:
        """Return a demonstration, or None if neither recall nor search finds a file of `task`."""
        return record_demonstration(self._router, task, self._run_script(task))

    def recall_files(self, task: Task) -> list[str]:
        """Return the files that the most similar other tasks change. Like a model's, its errors are plausible."""
        scores, votes = self._title_index.compute_scores(set(extract_terms(get_title(task)))), Counter[str]()
        for index in (-scores).argsort(stable=True)[: NEIGHBOR_COUNT + 1]:
            if scores[index] > 0 and (neighbor := self._tasks[index]).id != task.id:
                votes.update(dict.fromkeys(neighbor.files, scores[index] ** 2 / len(neighbor.files)))
        ranked_votes = votes.most_common(2)
        return [path for path, vote in ranked_votes if vote >= MIN_SECOND_VOTE_SHARE * ranked_votes[0][1]]

    def _run_script(self, task: Task) -> Script:
        recalled_paths = self.recall_files(task) or task.files[:1]
        arguments = {"query": get_title(task)[:MAX_QUERY_CHARS], "names": ", ".join(recalled_paths), "scope": "files"}
        # The turn starts as a closed-book answer does. A wrong recollection is context to recover from, not a target.
        turn = create_call_turn("search", "\n".join(recalled_paths), **arguments)
        output = yield turn.model_copy(update={"is_target": recalled_paths[0] in task.files})
        hits = {path: (int(line), label) for path, line, label in _HIT.findall(output)}
        if not (expected_path := next((path for path in hits if path in task.files), None)):
            return None
        if random.Random(derive_seed(self._seed, task.id)).random() < self._config.read_share:
            for path in dict.fromkeys([next(iter(hits)), expected_path]):
                yield create_call_turn("read_file", path=path, start_line=hits[path][0], line_count=READ_LINE_COUNT)
        functions, label = get_changed_functions(task, expected_path), hits[expected_path][1]
        function = label if label in functions else functions[0] if functions and self._config.functions else ""
        other_paths = [path for path in hits if path != expected_path][: ANSWER_FILE_COUNT - 1]
        return "\n".join([Location(expected_path, function).format_line(), *other_paths])
