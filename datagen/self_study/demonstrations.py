"""Scripts that answer a question with tools: recall candidates, search, read, and answer with a citation."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...corpus.search.entries import Entry
from ...corpus.search.ranked import format_absence, format_hit, get_lookup_name, is_public_entry
from ...corpus.search.terms import STOPWORDS
from ...environments.tools.code import CodeToolset
from ...models.chat.messages import Message
from ...recipes.self_study import SelfStudyDataConfig
from ..scripted.demonstration import Script, create_call_turn
from .answers import append_citations, compose_answer, get_line_count, read_passage

MAX_QUERY_WORDS = 30
RECALL_SHARE = 0.25
"""How often the right API is recalled where the search would find it anyway. At 1, the hits would be ignored."""
INVENTED_SHARE = 0.65
"""How often a wrong candidate doesn't exist. Such a miss must not turn into a claim about the user's question."""
ERROR_CONTEXT_LINES = 2


class ErrorMessage(NamedTuple):
    text: str
    path: str
    line: int


class ScriptWriter:
    def __init__(self, toolset: CodeToolset, entries: Sequence[Entry], config: SelfStudyDataConfig, seed: int) -> None:
        """Create scripts whose wrong candidates come from `entries`."""
        self._search_index, self._corpus = toolset.ranked_index, toolset.corpus
        self._hit_count, self._config, self._rng = toolset.harness_config.search_hits, config, random.Random(seed)
        self._read_lines = min(config.read_lines, toolset.harness_config.read_lines)
        self._entries_by_path = defaultdict(list)
        for entry in entries:
            if entry.symbol:
                self._entries_by_path[entry.path].append(entry)
        self._name_parts = sorted({part for entry in entries if entry.symbol for part in _split_name(entry.name)})

    def answer_how_to(self, entry: Entry, question: str, written_answer: str = "") -> Script:
        query = " ".join(question.split()[:MAX_QUERY_WORDS])
        names = self._recall_candidates(entry, query)
        turn = create_call_turn("search", query=query, **({"names": ", ".join(names)} if names else {}))
        yield turn if not names or names[0] == get_lookup_name(entry) else _exclude_from_loss(turn)
        hits = self._search_index.find_hits(query, names, self._hit_count)
        if entry not in hits:
            return None
        sibling, remark = next((hit for hit in hits if self._is_sibling(hit, entry)), None), ""
        if sibling and hits.index(sibling) < hits.index(entry) and self._rng.random() < self._config.contrast:
            yield _exclude_from_loss(self._create_read_turn(sibling))
            remark = f"`{sibling.label}` is not it."
        yield self._create_read_turn(entry, remark)
        answer = written_answer or compose_answer(entry, read_passage(self._corpus, entry, self._read_lines))
        return append_citations(answer, entry, sibling)

    def answer_lookup(self, entry: Entry, name: str) -> Script:
        output = yield create_call_turn("search", query=name, names=name)
        if format_hit(entry) not in output.split("\n"):
            return None
        yield self._create_read_turn(entry)
        shown_lines = read_passage(self._corpus, entry, self._read_lines)
        return append_citations(compose_answer(entry, shown_lines, is_lookup=True), entry, None)

    def answer_missing_name(self, name: str) -> Script:
        """Deny `name`, which the question gave, only if the search proves its absence."""
        output = yield create_call_turn("search", query=name, names=name)
        if format_absence(name) not in output.split("\n"):
            return None
        closest = next(iter(self._search_index.find_hits(name, [], 1)), None)
        suggestion = f" The closest is `{closest.label}` ({closest.path}:{closest.line})." if closest else ""
        return f"`{name}` does not exist in {self._corpus.name}.{suggestion}"

    def answer_error(self, message: ErrorMessage) -> Script:
        output = yield create_call_turn("grep", pattern=message.text, before=ERROR_CONTEXT_LINES)
        # The message is on the line of the `raise`, or on the next one.
        line = next((n for n in (message.line, message.line + 1) if f"{message.path}:{n}:" in output), None)
        if line is None:
            return None
        code = self._corpus.documents[message.path].get_excerpt(max(1, line - ERROR_CONTEXT_LINES), line)
        return f"This code raises it:\n\n```\n{code.strip('\n')}\n```\n\nSource: {message.path}:{line}"

    def invent_name(self, entry: Entry) -> str:
        """Return a name like that of `entry`. It may happen to exist, which the search then shows."""
        parts = [*_split_name(entry.name)[:2], self._rng.choice(self._name_parts or ["value"])]
        self._rng.shuffle(parts)
        return "".join(map(str.title, parts)) if entry.name[:1].isupper() else "_".join(parts)

    def _is_sibling(self, hit: Entry, entry: Entry) -> bool:
        """Return whether `hit` is another public API, and not `entry` itself as a function or as its parameter."""
        if hit.symbol is None or not is_public_entry(hit) or self._corpus.documents[hit.path].role != "code":
            return False
        return hit.name != entry.name and (hit.symbol is not entry.symbol or hit.kind == entry.kind)

    def _recall_candidates(self, entry: Entry, query: str) -> list[str]:
        hits = self._search_index.find_hits(query, [], 2 * self._hit_count)
        is_found = entry in hits[: max(1, self._hit_count - 2)]
        if entry.symbol and (not is_found or self._rng.random() < RECALL_SHARE):
            return [get_lookup_name(entry)]
        if entry.symbol is None and self._rng.random() < 0.5:
            return []
        similar_entries = [hit for hit in hits if hit.symbol and is_public_entry(hit)]
        pool = [other for other in similar_entries + self._sample_neighbors(entry) if other.name != entry.name]
        others = self._rng.sample(pool, min(self._rng.randint(1, 2), len(pool)))
        return [
            self._guess_name(query, other) if self._rng.random() < INVENTED_SHARE else get_lookup_name(other)
            for other in others
        ]

    def _guess_name(self, query: str, similar_entry: Entry) -> str:
        """Return a name made of the words of `query`, as a model that doesn't know the API invents one."""
        words = [word for word in _split_name(query) if word not in STOPWORDS] or ["get"]
        start = self._rng.randrange(max(1, len(words) - 1))
        owner = similar_entry.symbol.owner if similar_entry.symbol else ""
        return ".".join(filter(None, (owner, "_".join(words[start : start + 2]))))

    def _sample_neighbors(self, entry: Entry) -> list[Entry]:
        neighbors = self._entries_by_path[entry.path]
        return self._rng.sample(neighbors, min(len(neighbors), self._hit_count))

    def _create_read_turn(self, entry: Entry, remark: str = "") -> Message:
        line_count = get_line_count(entry, self._read_lines)
        # A model chooses better by writing a name than by writing a line number, and then repeats that name.
        content = f"{remark} Checking `{entry.label or entry.path}`.".strip()
        return create_call_turn("read_file", content, path=entry.path, start_line=entry.line, line_count=line_count)


def _exclude_from_loss(turn: Message) -> Message:
    """Return `turn` as a mistake that the model learns to recover from, and not to make."""
    return turn.model_copy(update={"is_target": False})


def _split_name(name: str) -> list[str]:
    return [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
