"""The BM25 search tool for a corpus of papers, and parsers for the papers that an episode retrieved and cited."""

import copy
import re
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from ...core.errors import ToolError
from ...corpus.documents import Corpus
from ...models.chat.messages import Message, Parameter, ToolSpec
from ...recipes.schema import HarnessConfig
from ..task import Task
from .base import CorpusToolset

if TYPE_CHECKING:
    from bm25s import BM25

MAX_CITED_PAPERS = 100
SEARCH_TOOL = ToolSpec("search", "Find papers by their words, best first.", (Parameter("query", "Words to look for."),))
_RESULT_ID = re.compile(r"^\[(.+?)\] ", re.MULTILINE)
_CITATION = re.compile(r"\[([^\[\]\n]+)\]")


class PaperToolset(CorpusToolset):
    tools = (SEARCH_TOOL,)

    def __init__(self, corpus: Corpus, harness_config: HarnessConfig) -> None:
        super().__init__(corpus, harness_config)
        self._ids, self._excluded_ids = list(corpus.documents), frozenset[str]()
        self._get_index = cache(partial(_build_index, corpus))

    def restrict_to_task(self, task: Task) -> Self:
        task_toolset = copy.copy(self)
        task_toolset._excluded_ids = self.corpus.get_excluded_paper_ids(task.target)
        return task_toolset

    def retrieve_passages(self, query: str) -> list[str]:
        config = self.harness_config
        return [self.format_results([id_], config.rag_chars) for id_ in self.rank_papers(query, config.rag_passages)]

    def search(self, query: str) -> str:
        if not query.strip():
            raise ToolError("the query is empty.")
        ids = self.rank_papers(query, self.harness_config.search_papers)
        return self.format_results(ids, self.harness_config.abstract_chars) or "No papers."

    def format_results(self, ids: Sequence[str], abstract_chars: int) -> str:
        lines = []
        for id_ in ids:
            document = self.corpus.documents[id_]
            title, year = document.title, document.year
            abstract = " ".join(document.text.removeprefix(title)[: 2 * abstract_chars].split())
            year_suffix = f" ({year})" if year else ""
            abstract_suffix = f": {abstract[:abstract_chars]}" if abstract else ""
            # Each result is one line, so that a paper's text cannot be parsed as another result.
            lines.append(f"[{id_}] {' '.join(title.split())}{year_suffix}{abstract_suffix}")
        return "\n".join(lines)

    def rank_papers(self, query: str, count: int) -> list[str]:
        query_tokens = _tokenize_query(query)
        if not query_tokens:
            return []
        scores = self._get_index().get_scores(query_tokens)
        candidate_count = min(count + len(self._excluded_ids), len(scores))
        candidate_indices = np.flatnonzero(
            (scores > 0) & (scores >= np.partition(scores, -candidate_count)[-candidate_count])
        )
        ranked_ids = (
            self._ids[index] for index in candidate_indices[(-scores[candidate_indices]).argsort(stable=True)]
        )
        return [id_ for id_ in ranked_ids if id_ not in self._excluded_ids][:count]


def get_retrieved_papers(messages: Sequence[Message]) -> list[str]:
    tool_outputs = (message.content for message in messages if message.role == "tool")
    return list(dict.fromkeys(id_ for output in tool_outputs for id_ in _RESULT_ID.findall(output)))


def get_cited_papers(answer: str, retrieved_ids: Collection[str]) -> list[str]:
    """Return the first MAX_CITED_PAPERS ids that `answer` cites in brackets, ignoring those not in `retrieved_ids`."""
    groups = (
        [group] if group in retrieved_ids else re.split(r"\s*[,;]\s*", group.strip())
        for group in _CITATION.findall(answer)
    )
    return list(dict.fromkeys(id_ for group in groups for id_ in group if id_ in retrieved_ids))[:MAX_CITED_PAPERS]


def compute_recall(actual_ids: Collection[str], expected_ids: Collection[str]) -> float:
    return len(set(actual_ids) & set(expected_ids)) / len(set(expected_ids))


def _tokenize_query(query: str) -> list[str]:
    import bm25s

    return [str(token) for token in bm25s.tokenize([query], stopwords="en", return_ids=False, show_progress=False)[0]]


def _build_index(corpus: Corpus) -> "BM25":
    import bm25s

    index = bm25s.BM25()
    texts = [document.text for document in corpus.documents.values()]
    index.index(bm25s.tokenize(texts, stopwords="en", show_progress=False), show_progress=False)
    return index
