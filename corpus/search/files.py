"""Ranks source files for an issue, by BM25 on several fields and by the files and definitions that it names."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..source_files import PathResolver, find_source_paths
from ..symbols.index import SymbolIndex
from .ranked import TermIndex
from .terms import extract_terms

MAX_ISSUE_CHARS = 20_000
LEAD_TERM_COUNT = 35
TOP_LEVEL_WEIGHT = 0.5
MIN_PROSE_WORD_COUNT = 6
# Logits. docs/localization.md says what they were fitted on. `PART/FIELD` is BM25, scaled to a maximum of 1.
FEATURE_WEIGHTS = {
    "size": 0.2,
    "title/text": 2.5,
    "title/names": 1.6,
    "title/definitions": 1.5,
    "lead/text": 1.8,
    "lead/chunk": 1.6,
    "issue/chunk": 1.1,
    "issue/path": 2.0,
    "issue/bigrams": 1.0,
    "mention share": 4.7,
    "mention outside frames": 1.2,
    "suspected": 0.5,
    "first suspected": 0.5,
    "suspected directory": 1.4,
}
_FRAME = re.compile(r'^(?:.*File "|File |\S+\.py[:\d]* in ).*', re.MULTILINE)
_CODE_WORD = re.compile(r"(?<=[.`])\w+|\b\w+(?=[(`]|\.\w)|\b\w*(?:_|[a-z][A-Z])\w*|(?<=\w )[A-Z]\w+")


class FileHit(NamedTuple):
    path: str
    line: int
    label: str
    """The definition that matches best, or "" for the top level of the file."""

    def format_line(self) -> str:
        return f"{self.path}:{self.line}: {self.label}".rstrip()


class FileRanker:
    """Built on first use, because it parses the whole corpus."""

    def __init__(self, index: SymbolIndex) -> None:
        self.index = index

    @cached_property
    def paths(self) -> list[str]:
        return find_source_paths(self.index.corpus)

    def rank_files(self, issue: str, count: int, query: str = "", names: str = "") -> list[FileHit]:
        """Return the `count` best files. `query` extends the title of `issue`, and `names` lists suspected files."""
        if not self.paths:
            return []
        title, _, body = issue.strip()[:MAX_ISSUE_CHARS].partition("\n")
        features, chunk_scores = self.compute_features(f"{title} {query}", body, names)
        scores = np.sum([weight * features[name] for name, weight in FEATURE_WEIGHTS.items()], axis=0)
        is_match = features["issue/text"] + features["issue/path"] + features["suspected"] > 0
        hits = []
        for file_index in [index for index in (-scores).argsort(stable=True) if is_match[index]][:count]:
            start, end = self._chunk_offsets[file_index : file_index + 2]
            # A file's imports share many terms with an issue, and are rarely what must change.
            weights = [1 if hit.label else TOP_LEVEL_WEIGHT for hit, _ in self._chunks[start:end]]
            hits.append(self._chunks[start + int((chunk_scores[start:end] * weights).argmax())][0])
        return hits

    def compute_features(self, title: str, body: str, names: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return each feature's value for each of `paths`, and the score of each chunk."""
        body = re.sub(r"(?s)<!--.*?-->", "", body)
        issue, summary = f"{title}\n{body}", f"{title}\n{_extract_prose(body)}"
        issue_terms = extract_terms(issue)
        terms_by_part = {
            "title": list(dict.fromkeys(extract_terms(title))),
            "lead": list(dict.fromkeys(extract_terms(summary)))[:LEAD_TERM_COUNT],
            # A term's weight grows with the logarithm of its frequency.
            "issue": [term for term, count in Counter(issue_terms).items() for _ in range(count.bit_length())],
        }
        features, chunk_scores = {"size": np.log1p(np.diff(self._chunk_offsets))}, np.zeros(len(self._chunks))
        for part, terms in terms_by_part.items():
            for field, term_index in self._field_indices.items():
                features[f"{part}/{field}"] = _normalize(term_index.compute_scores(terms))
            scores = _normalize(self._chunk_index.compute_scores(terms))
            features[f"{part}/chunk"] = np.maximum.reduceat(scores, self._chunk_offsets[:-1])
            chunk_scores += scores
        features["issue/bigrams"] = _normalize(self._bigram_index.compute_scores(sorted(set(_join_pairs(issue_terms)))))
        features["title/definitions"] = self._score_definitions(title)
        mentioned_paths = self._resolver.find_paths(issue)
        features["mention share"] = self._mark_paths(mentioned_paths) / max(len(mentioned_paths), 1)
        features["mention outside frames"] = self._mark_paths(self._resolver.find_paths(_FRAME.sub("", issue)))
        suspected_paths = self._resolver.find_paths(names)
        features["suspected"] = self._mark_paths(suspected_paths)
        features["first suspected"] = self._mark_paths(suspected_paths[:1])
        directories = {posixpath.dirname(path) for path, _ in self._resolver.iter_path_mentions(names)}
        features["suspected directory"] = self._mark_paths(p for p in self.paths if posixpath.dirname(p) in directories)
        return features, chunk_scores

    def _mark_paths(self, paths: Iterable[str]) -> np.ndarray:
        marked_paths = set(paths)
        return np.array([path in marked_paths for path in self.paths], dtype=np.float32)

    def _score_definitions(self, text: str) -> np.ndarray:
        """Score the files that define the identifiers in `text`. Files that define the same name share its score."""
        scores = np.zeros(len(self.paths))
        for word in sorted(set(_CODE_WORD.findall(text)) & self._definitions.keys()):
            scores[self._definitions[word]] += 1 / len(self._definitions[word])
        return np.log1p(scores)

    @cached_property
    def _resolver(self) -> PathResolver:
        return PathResolver(self.paths)

    @cached_property
    def _chunks(self) -> list[tuple[FileHit, list[str]]]:
        """The location and terms of each function, of the rest of each class, and of the rest of each file."""
        chunks = []
        for path in self.paths:
            lines, top_level = self.index.corpus.documents[path].lines, FileHit(path, 1, "")
            owners = [top_level] * len(lines)
            for symbol in self.index.files[path].symbols if path in self.index.files else ():
                if symbol.kind in ("function", "class", "enum") and not symbol.is_local:
                    line_range = slice(symbol.start_line - 1, symbol.end_line)
                    owners[line_range] = [FileHit(path, symbol.name_line, symbol.local_name)] * len(owners[line_range])
            lines_by_owner = defaultdict(list)
            for owner, line in zip(owners, lines, strict=True):
                lines_by_owner[owner].append(line)
            chunks += [(hit, extract_terms(" ".join([hit.label, *text]))) for hit, text in lines_by_owner.items()]
        return chunks

    @cached_property
    def _chunk_offsets(self) -> list[int]:
        """The index of each file's first chunk, and then the number of chunks."""
        paths = [hit.path for hit, _ in self._chunks]
        return [index for index, path in enumerate(paths) if not index or path != paths[index - 1]] + [len(paths)]

    @cached_property
    def _chunk_index(self) -> TermIndex:
        return TermIndex(terms + extract_terms(hit.path) for hit, terms in self._chunks)

    @cached_property
    def _field_indices(self) -> dict[str, TermIndex]:
        file_chunks = [self._chunks[start:end] for start, end in pairwise(self._chunk_offsets)]
        return {
            "text": TermIndex([term for _, terms in chunks for term in terms] for chunks in file_chunks),
            "names": TermIndex(extract_terms(" ".join(hit.label for hit, _ in chunks)) for chunks in file_chunks),
            "path": TermIndex(extract_terms(posixpath.splitext(path)[0]) for path in self.paths),
        }

    @cached_property
    def _bigram_index(self) -> TermIndex:
        return TermIndex(_join_pairs(extract_terms(self.index.corpus.documents[path].text)) for path in self.paths)

    @cached_property
    def _definitions(self) -> dict[str, list[int]]:
        """The indices of the files that define each name."""
        definitions = defaultdict(list)
        for file_index, (start, end) in enumerate(pairwise(self._chunk_offsets)):
            for name in {hit.label.rpartition(".")[2] for hit, _ in self._chunks[start:end]}:
                definitions[name].append(file_index)
        return dict(definitions)


def _extract_prose(body: str) -> str:
    """Return the lines of `body` that are sentences, without headings, code and tracebacks."""
    lines = re.sub(r"(?s)```.*?```", "", body).split("\n")
    return "\n".join(line for line in lines if len(line.split()) >= MIN_PROSE_WORD_COUNT and not line[0].isspace())


def _join_pairs(terms: Iterable[str]) -> list[str]:
    return [" ".join(pair) for pair in pairwise(term for term in terms if "_" not in term)]


def _normalize(scores: np.ndarray) -> np.ndarray:
    return scores / (scores.max(initial=0) or 1)
