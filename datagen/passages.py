"""Source passages for a teacher prompt: a complete definition with its callers and tests, or a document section."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, groupby, zip_longest
from typing import NamedTuple

from ..corpus.chunking import split_document
from ..corpus.licenses import find_license_lines
from ..corpus.symbols.index import SymbolIndex
from ..corpus.symbols.parser import Symbol
from ..environments.task import Span
from .snapshot import get_shown_callers
from .splits import FactSplits

MIN_PASSAGE_CHARS = 120


class SourcePassage(NamedTuple):
    symbol: str
    title: str
    spans: list[Span]
    """The subject first, then code that uses it."""
    position: int = 0
    """The index before license text is removed. It selects the topic, so a license changes no other request."""


def select_passages(index: SymbolIndex, max_chars: int) -> list[SourcePassage]:
    """Return the definitions in order of importance, interleaved with the sections of the other files."""
    return list(_remove_licenses(index, _interleave_passages(index, max_chars)))


def select_trainable_passages(splits: FactSplits, max_chars: int) -> list[SourcePassage]:
    """Return the passages that are not held out and that no previous run has covered."""
    candidates = (
        passage
        for passage in _interleave_passages(splits.index, max_chars)
        if not splits.mentions_held_out_symbol(passage.title)
        and passage.spans[0].path not in splits.held_out_paths
        and splits.is_new(passage.symbol or passage.spans[0].path)
    )
    return list(_remove_licenses(splits.index, candidates))


def get_excerpts(index: SymbolIndex, passage: SourcePassage) -> list[dict[str, str | int]]:
    return [span.model_dump() | {"text": _get_span_text(index, span)} for span in passage.spans]


def _interleave_passages(index: SymbolIndex, max_chars: int) -> Iterator[SourcePassage]:
    return filter(
        None,
        chain.from_iterable(
            zip_longest(_iter_definition_passages(index, max_chars), _iter_section_passages(index, max_chars))
        ),
    )


def _remove_licenses(index: SymbolIndex, candidates: Iterable[SourcePassage]) -> Iterator[SourcePassage]:
    """Remove the license lines from each section, and drop each definition that is mostly license text."""
    get_license_lines = cache(lambda path: find_license_lines(index.corpus.documents[path]))
    for position, passage in enumerate(candidates):
        subject = passage.spans[0]
        line_numbers, license_lines = range(subject.start_line, subject.end_line + 1), get_license_lines(subject.path)
        if passage.symbol:
            if 2 * len(license_lines.intersection(line_numbers)) < len(line_numbers):
                yield passage._replace(position=position)
            continue
        for is_license, group in groupby(line_numbers, license_lines.__contains__):
            group_line_numbers = list(group)
            span = Span(path=subject.path, start_line=group_line_numbers[0], end_line=group_line_numbers[-1])
            if not is_license and _count_chars(index, span) >= MIN_PASSAGE_CHARS:
                yield passage._replace(spans=[span], position=position)


def _iter_definition_passages(index: SymbolIndex, max_chars: int) -> Iterator[SourcePassage]:
    for symbol in index.by_importance:
        spans = [_get_span(symbol)]
        remaining_chars = max_chars - _count_chars(index, spans[0])
        if not 0 <= remaining_chars <= max_chars - MIN_PASSAGE_CHARS:
            continue
        for caller in get_shown_callers(index, symbol):
            if (caller_chars := _count_chars(index, _get_span(caller))) <= remaining_chars:
                spans.append(_get_span(caller))
                remaining_chars -= caller_chars
        yield SourcePassage(index.get_qualified_name(symbol), f"`{index.get_shortest_unique_name(symbol)}`", spans)


def _iter_section_passages(index: SymbolIndex, max_chars: int) -> Iterator[SourcePassage]:
    for document in index.corpus.get_documents_by_role("docs", "code"):
        for path, title, start_line, end_line in (
            () if document.path in index.files else split_document(document, max_chars)
        ):
            span = Span(path=path, start_line=start_line, end_line=end_line)
            if MIN_PASSAGE_CHARS <= _count_chars(index, span) <= max_chars:
                yield SourcePassage("", title or path, [span])


def _get_span(symbol: Symbol) -> Span:
    return Span(path=symbol.path, start_line=symbol.start_line, end_line=symbol.end_line)


def _count_chars(index: SymbolIndex, span: Span) -> int:
    return index.corpus.documents[span.path].count_chars(span.start_line, span.end_line)


def _get_span_text(index: SymbolIndex, span: Span) -> str:
    return index.corpus.documents[span.path].get_excerpt(span.start_line, span.end_line)
