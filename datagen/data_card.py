"""The data card: the size of the training data, the filter counts of each source, and the corpus coverage."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from itertools import chain
from pathlib import PurePosixPath

from pydantic import BaseModel, Field

from ..core.fields import omit_if_default
from ..corpus.symbols.index import SymbolIndex
from ..environments.conversation import Conversation
from ..environments.task import Task

NO_SUFFIX = "no suffix"
type Coverage = dict[str, tuple[int, int]]
"""The covered and the total count of each unit."""


class KindSize(BaseModel):
    pairs: int
    tokens: int


class DataCard(BaseModel, validate_by_name=True, serialize_by_alias=True):
    corpus: str
    kinds: dict[str, KindSize]
    filter_counts: dict[str, dict[str, int]] = Field(validation_alias="yield", serialization_alias="yield")
    coverage: Coverage
    coverage_by_language: dict[str, Coverage] = omit_if_default({})
    """The key of a file without a supported language is its suffix, or NO_SUFFIX."""
    masked: list[str]
    redacted: list[str] = []
    skipped: dict[str, str]

    def format_coverage(self) -> str:
        """Return the total coverage, a line for each language with examples, and a line that names the others."""
        lines = [f"{sum(kind.pairs for kind in self.kinds.values())} examples cover {_format_counts(self.coverage)}"]
        uncovered_languages = []
        for language, coverage in self.coverage_by_language.items():
            covered_count, file_count = coverage["files"]
            if covered_count:
                lines.append(f"  {language}: {_format_counts(coverage)}")
            else:
                uncovered_languages.append(f"{language} ({file_count} file{'s' if file_count > 1 else ''})")
        if uncovered_languages:
            lines.append(f"  no examples from: {', '.join(uncovered_languages)}")
        return "\n".join(lines)


def build_data_card(
    index: SymbolIndex,
    pairs: Iterable[Task],
    conversations: Iterable[Conversation],
    filter_counts_by_source: Mapping[str, Mapping[str, int]],
    count_tokens: Callable[[str], int],
) -> DataCard:
    """Describe `pairs`, and those of `conversations` that are about a symbol or a file."""
    examples = chain(
        ((t.kind, f"{t.question}\n{t.reasoning}{t.answer}", t.symbol, t.source and t.source.path) for t in pairs),
        ((c.kind, "\n".join(m.content for m in c.messages[1:]), c.symbol, c.path) for c in conversations if c.path),
    )
    pair_counts, token_counts, covered_symbols, covered_paths = Counter(), Counter(), set(), set()
    for kind, text, symbol, path in examples:
        pair_counts[kind] += 1
        token_counts[kind] += count_tokens(text)
        covered_symbols.add(symbol)
        covered_paths.add(path)
    public_symbols = defaultdict(set)
    for symbol in chain.from_iterable(index.by_name.values()):
        if not symbol.is_private:
            public_symbols[_get_language_name(index, symbol.path)].add(index.get_qualified_name(symbol))
    corpus_paths = defaultdict(set)
    for document in index.corpus.get_documents_by_role("code", "docs"):
        corpus_paths[_get_language_name(index, document.path)].add(document.path)
    # An example about a C or C++ function also covers the header that declares it.
    covered_paths.update(
        symbol.declaration.path
        for symbol in index.symbols
        if symbol.declaration and index.get_qualified_name(symbol) in covered_symbols
    )

    def compute_coverage(symbols: Set[str] | None, paths: Set[str]) -> Coverage:
        symbol_counts = {} if symbols is None else {"public symbols": (len(symbols & covered_symbols), len(symbols))}
        return symbol_counts | {"files": (len(paths & covered_paths), len(paths))}

    return DataCard(
        corpus=index.corpus.format_summary(),
        kinds={kind: KindSize(pairs=count, tokens=token_counts[kind]) for kind, count in pair_counts.most_common()},
        filter_counts={name: dict(counts) for name, counts in filter_counts_by_source.items()},
        coverage=compute_coverage(set().union(*public_symbols.values()), set().union(*corpus_paths.values())),
        coverage_by_language={
            language: compute_coverage(public_symbols.get(language), paths)
            for language, paths in sorted(corpus_paths.items(), key=lambda item: (-len(item[1]), item[0]))
        },
        masked=index.corpus.get_masked_paths(),
        redacted=list(index.corpus.redacted_paths),
        skipped=index.corpus.skipped,
    )


def _get_language_name(index: SymbolIndex, path: str) -> str:
    if path in index.files:
        return index.files[path].language.name
    suffix = PurePosixPath(path).suffix.lower()
    # The id of a JSONL document, such as 2401.01234, may contain a period.
    return suffix if suffix[1:2].isalpha() else NO_SUFFIX


def _format_counts(coverage: Coverage) -> str:
    return " and ".join(
        f"{covered_count} of {total_count} {unit}" for unit, (covered_count, total_count) in coverage.items()
    )
