"""BM25 search over the definitions, documentation and tests of a corpus."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import bm25s
import numpy as np

from ..symbols.index import WORD, SymbolIndex
from .entries import CONSTRUCTOR_NAMES, Entry, extract_first_sentence, iter_entries
from .terms import extract_terms

BODY_WEIGHT = 0.3
NAME_BONUS = 0.3
MAX_NAMES = 4
TEST_PRIOR = 0.5
PRIVATE_PRIOR = 0.6
UNDOCUMENTED_PRIOR = 0.6
PARAMETER_PRIOR = 0.9
MAX_DOC_CHARS = 1500
_NAME = re.compile(r"\w+(?:\.\w+)*")


class TermIndex:
    """BM25 scores of a fixed list of documents, each given as its terms."""

    def __init__(self, documents: Iterable[list[str]], length_normalization: float = 0.75) -> None:
        self._retriever = bm25s.BM25(b=length_normalization)
        # The empty term keeps the vocabulary and the mean length above zero.
        self._retriever.index([terms or [""] for terms in documents] or [[""]], show_progress=False)

    def compute_scores(self, query_terms: Iterable[str]) -> np.ndarray:
        return self._retriever.get_scores_from_ids(self._retriever.get_tokens_ids(list(query_terms)))


class RankedSearchIndex:
    """Built on first use, because it parses the whole corpus."""

    def __init__(self, index: SymbolIndex) -> None:
        self.index = index

    @cached_property
    def entries(self) -> list[Entry]:
        return list(iter_entries(self.index))

    def compute_scores(self, query: str) -> np.ndarray:
        """Return the score of each of `entries`: BM25 of its name and description, plus a share of its code's."""
        terms = dict.fromkeys(extract_terms(query))
        scores = self._description_index.compute_scores(terms) + BODY_WEIGHT * self._body_index.compute_scores(terms)
        return scores[: len(self.entries)] * self._priors

    def iter_hits(self, query: str) -> Iterator[Entry]:
        """Yield the entries that share a term with `query`, best first."""
        return (self.entries[index] for index in _rank_indices(self.compute_scores(query)))

    def find_hits(self, query: str, names: Sequence[str], count: int, role: str = "") -> list[Entry]:
        """Return the `count` best entries for `query`, among them the best one with each of `names`.

        A `role` limits the other entries to documents with that role.
        """
        scores = self.compute_scores(query)
        candidate_lists = filter(None, (self._indices_by_name.get(name) for name in names))
        named_indices = {
            max(indices, key=lambda index: (scores[index], self._priors[index])) for indices in candidate_lists
        }
        scores[list(named_indices)] += NAME_BONUS * (scores.max(initial=0) or 1)
        documents = self.index.corpus.documents
        other_indices = (
            index
            for index in _rank_indices(scores)
            if index not in named_indices and role in ("", documents[self.entries[index].path].role)
        )
        indices = [*named_indices, *islice(other_indices, max(count - len(named_indices), 0))]
        return [self.entries[index] for index in sorted(indices, key=lambda index: (-scores[index], index))]

    def format_results(self, query: str, names_text: str, count: int, role: str = "") -> str:
        """Return the output of the `search` tool. `names_text` has names separated by commas."""
        names = list(dict.fromkeys(_NAME.findall(names_text)))[:MAX_NAMES]
        resolved_names = {name: self._resolve_name(name) for name in names}
        lines = [format_hit(hit) for hit in self.find_hits(query, list(resolved_names.values()), count, role)]
        for name, resolved_name in resolved_names.items():
            if resolved_name not in self._indices_by_name:
                # Attributes, imports and languages without a parser have no entry, so only the text proves absence.
                has_text = all(word in self._words for word in WORD.findall(name))
                lines.append(f"{name} has no definition here; grep for it." if has_text else format_absence(name))
        return "\n".join(lines)

    def _resolve_name(self, name: str) -> str:
        """Return the longest dotted suffix of `name` that names an entry, or `name` if there is none."""
        parts = name.split(".")
        suffixes = (".".join(parts[start:]) for start in range(len(parts)))
        return next((suffix for suffix in suffixes if suffix in self._indices_by_name), name)

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, entry in enumerate(self.entries):
            if entry.kind != "section":
                for name in {entry.name, entry.alias, get_lookup_name(entry)} - {""}:
                    indices[name].append(index)
        return dict(indices)

    @cached_property
    def _words(self) -> set[str]:
        documents = self.index.corpus.documents.values()
        return {self.index.corpus.name}.union(*(WORD.findall(f"{d.path} {d.text}") for d in documents))

    @cached_property
    def _description_index(self) -> TermIndex:
        def extract_description_terms(entry: Entry) -> list[str]:
            # The name and the first sentence occur twice, which doubles their weight.
            names = f"{entry.name} {entry.alias} {entry.label}"
            return extract_terms(f"{names} {extract_first_sentence(entry.doc)} {entry.doc[:MAX_DOC_CHARS]}")

        return TermIndex(map(extract_description_terms, self.entries), 0.4)

    @cached_property
    def _body_index(self) -> TermIndex:
        return TermIndex(extract_terms(f"{entry.path} {self._get_own_text(entry)}") for entry in self.entries)

    @cached_property
    def _priors(self) -> np.ndarray:
        return np.array([self._get_prior(entry) for entry in self.entries], dtype=np.float32)

    def _get_own_text(self, entry: Entry) -> str:
        """Return the text of `entry` without its members, which are entries themselves."""
        document = self.index.corpus.documents[entry.path]
        members = entry.symbol.children if entry.symbol and entry.kind == "symbol" else []
        first_member_line = min((member.start_line for member in members if not member.is_local), default=None)
        return document.get_excerpt(entry.start_line, first_member_line - 1 if first_member_line else entry.end_line)

    def _get_prior(self, entry: Entry) -> float:
        if self.index.corpus.documents[entry.path].role == "tests":
            return TEST_PRIOR
        prior = PARAMETER_PRIOR if entry.kind == "parameter" else 1 if entry.doc else UNDOCUMENTED_PRIOR
        return prior if is_public_entry(entry) else prior * PRIVATE_PRIOR


def is_public_entry(entry: Entry) -> bool:
    symbol = entry.symbol
    if symbol and symbol.parent and entry.kind == "parameter" and symbol.name in CONSTRUCTOR_NAMES:
        symbol = symbol.parent
    return symbol is None or not symbol.is_private


def format_hit(entry: Entry) -> str:
    """Return one line, so that the corpus's text can't be read as another hit."""
    label = f'{entry.label} ("{entry.alias}")' if entry.alias else entry.label
    return f"{entry.path}:{entry.line}: {': '.join(filter(None, (label, entry.summary)))}"


def format_absence(name: str) -> str:
    return f"{name} occurs in no file."


def get_lookup_name(entry: Entry) -> str:
    """Return the dotted name of `entry`, such as `Cart.add` or, for its parameter, `Cart.add.quantity`."""
    return entry.label.replace("(", ".").removesuffix("=...)")


def _rank_indices(scores: np.ndarray) -> list[int]:
    indices = np.flatnonzero(scores > 0)
    return indices[(-scores[indices]).argsort(stable=True)].tolist()
