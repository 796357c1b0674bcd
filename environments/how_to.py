"""How-to questions. An answer is free text, and is correct if it uses the API that solves the question."""

import re
from collections.abc import Iterable

from ..agent.loop import Episode
from ..corpus.symbols.index import WORD
from .base import Environment, Score
from .rollout import Rollout
from .task import Task
from .tools.code import CodeToolset

MAX_PRECEDING_NAMES = 10
"""An answer that lists more of the corpus's names before the right one is a guess at many."""
_CODE = re.compile(
    r"(?s)```[^\n`]*\n(.*?)(?:```|\Z)|`+([^`\n]+)`|\*\*(\w+)\*\*|\{[{%](.*?)[%}]\}|(?<=\w\.)(\w+)|\b(\w+)(?=[(=])"
)
_DENIAL = re.compile(
    r"(?i)\b(?:no such (?:thing|function|method|class|option|parameter|name)|does(?: not|n't) exist)\b"
)


class HowToEnvironment(Environment):
    has_search_baseline = True

    @staticmethod
    def accepts_task(task: Task) -> bool:
        return task.match == "mention"

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        answer = rollout.episode.answer
        position = find_first_use(answer, task.accepted)
        if position is None or denies_existence(answer, task.question):
            return Score.from_value(0)
        return Score.from_value(len(self._find_corpus_names(answer, position)) <= MAX_PRECEDING_NAMES)

    def compute_metrics(self, task: Task, episode: Episode) -> dict[str, float]:
        """Return whether the first code that names the corpus's API is correct, and whether it denies that API."""
        first_code = next((match for match in _CODE.finditer(episode.answer) if self._names_api(match[0], task)), None)
        is_first = (
            first_code is not None and find_first_use(episode.answer[: first_code.end()], task.accepted) is not None
        )
        return {
            "first suggestion": 100.0 * is_first,
            "false denial": 100.0 * denies_existence(episode.answer, task.question),
        }

    def run_search_baseline(self, task: Task) -> Episode:
        """Search once for `task.question`, and answer with the best hit."""
        toolset = self.context.toolset
        assert isinstance(toolset, CodeToolset)
        output = toolset.ranked_index.format_results(task.question, "", 1)
        hit = next(toolset.ranked_index.iter_hits(task.question), None)
        answer = f"`{hit.label} {hit.alias}`: {hit.summary}" if hit else ""
        return self.build_search_episode(task, output, answer)

    def _names_api(self, code: str, task: Task) -> bool:
        return any(word in self.context.index.by_name or word in task.accepted for word in WORD.findall(code))

    def _find_corpus_names(self, answer: str, end: int) -> set[str]:
        """Return the corpus's names in the inline code of `answer[:end]`. A code block rightly uses many."""
        prose = re.sub(r"(?s)```.*?(?:```|\Z)", "", answer[:end])
        words = (word for match in _CODE.finditer(prose) for word in WORD.findall(match[0]))
        return {word for word in words if word in self.context.index.by_name}


def is_identifier_like(name: str) -> bool:
    """Return whether `name` can't be an English word, even at the start of a sentence."""
    return re.fullmatch(r"[A-Za-z][a-z]*", name) is None


def find_first_use(answer: str, names: Iterable[str]) -> int | None:
    """Return the offset of the first of `names` in `answer`. A name that is an English word counts only as code."""
    code_spans = [match.span() for match in _CODE.finditer(answer)]
    positions = []
    for name in names:
        pattern = rf"(?<!\w(?=\w)){re.escape(name)}(?!(?<=\w)\w)"
        for match in re.finditer(pattern, answer):
            if is_identifier_like(name) or any(start <= match.start() < end for start, end in code_spans):
                positions.append(match.start())
                break
    return min(positions, default=None)


def denies_existence(answer: str, question: str) -> bool:
    """Return whether the first sentence of `answer` says that something doesn't exist, and `question` doesn't."""
    first_sentence = re.split(r"(?<=[.!])\s|\n", answer.strip(), maxsplit=1)[0]
    return _DENIAL.search(first_sentence) is not None and not re.search(
        r"(?i)exist|missing|no such|not found", question
    )
