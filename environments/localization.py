"""Issue localization: name the files and functions to change."""

import re
from functools import cached_property
from typing import NamedTuple

from ..agent.loop import Episode
from ..corpus.source_files import PathResolver
from .base import Environment, Score
from .rollout import Rollout
from .task import Task
from .templates import PROMPTS
from .tools.code import CodeToolset

MAX_ISSUE_LINE_CHARS = 2000
TOP_COUNTS = (1, 3, 5)
# What follows a path: an optional line number, a separator and a name.
_FUNCTION = re.compile(r"(?:[`*]|:\d+)*(?:::?|#|,? in| -| \()[ `*]*([A-Za-z_$][\w$]*(?:(?:\.|::)[\w$]+)*)")


class Location(NamedTuple):
    path: str
    function: str = ""

    def format_line(self) -> str:
        return f"{self.path}:{self.function}" if self.function else self.path


class LocalizationEnvironment(Environment):
    """An answer passes if the first file that it names is one of `task.files`."""

    has_search_baseline = True

    @staticmethod
    def accepts_task(task: Task) -> bool:
        return bool(task.files) and task.match != "citation"

    def format_question(self, task: Task) -> str:
        lines = task.question.strip().split("\n")[: self.context.toolset.harness_config.issue_lines]
        issue = "\n".join(line.rstrip()[:MAX_ISSUE_LINE_CHARS] for line in lines)
        return PROMPTS.render_template("localization", issue=issue)

    def get_source_paths(self, task: Task) -> list[str]:
        return task.files

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        locations = self.parse_locations(rollout.episode.answer)
        return Score.from_value(bool(locations) and locations[0].path in task.files)

    def compute_metrics(self, task: Task, episode: Episode) -> dict[str, float]:
        """Return whether one of the first k files, and one of the first k functions, is among those changed."""
        locations = [] if episode.cut_off else self.parse_locations(episode.answer)
        paths = dict.fromkeys(location.path for location in locations)
        matches = {"file": [path in task.files for path in paths]}
        if task.functions:
            matches["function"] = [_is_changed_function(task, location) for location in locations if location.function]
        return {f"{level} top-{k}": 100.0 * any(matches[level][:k]) for level in matches for k in TOP_COUNTS}

    def run_search_baseline(self, task: Task) -> Episode:
        """Answer with the ranking that `search` gives for the whole issue, with no suspected file."""
        toolset = self.context.toolset
        assert isinstance(toolset, CodeToolset)
        hits = toolset.file_ranker.rank_files(task.question, max(TOP_COUNTS))
        answer = "\n".join(Location(hit.path, hit.label).format_line() for hit in hits)
        return self.build_search_episode(task, "\n".join(hit.format_line() for hit in hits), answer)

    def parse_locations(self, answer: str) -> list[Location]:
        """Return the files that `answer` names, in order. Module names count only if it has no path."""
        locations = [
            Location(path, match[1].replace("::", ".") if (match := _FUNCTION.match(answer, end_offset)) else "")
            for path, end_offset in self._resolver.iter_path_mentions(answer)
        ]
        return list(dict.fromkeys(locations or map(Location, self._resolver.find_modules(answer))))

    @cached_property
    def _resolver(self) -> PathResolver:
        return PathResolver(self.corpus.documents)


def _is_changed_function(task: Task, location: Location) -> bool:
    """Return whether `location` is one of `task.functions`. A method may be named without its class."""
    return any(
        path == location.path and f".{name}".endswith(f".{location.function}")
        for path, _, name in (function.rpartition(":") for function in task.functions)
    )
