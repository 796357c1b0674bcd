"""Removes held-out symbols from the text of a corpus."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from ..corpus.documents import Corpus, Document
from ..corpus.symbols.index import SymbolIndex
from .splits import FactSplits


class CorpusRedactor:
    def __init__(self, splits: FactSplits) -> None:
        self._splits = splits

    @cached_property
    def redacted_corpus(self) -> Corpus:
        """The corpus for practice episodes. Held-out lines are blanked, which preserves line numbers."""
        corpus, documents = self._splits.index.corpus, {}
        for path in corpus.documents.keys() - self._splits.held_out_paths:
            held_out_lines, document = self._get_held_out_line_numbers(path), corpus.documents[path]
            lines = (
                "" if line_number in held_out_lines else line
                for line_number, line in enumerate(document.text.split("\n"), 1)
            )
            documents[path] = replace(document, text="\n".join(lines)) if held_out_lines else document
        return replace(corpus, documents={path: documents[path] for path in corpus.documents if path in documents})

    @cached_property
    def redacted_index(self) -> SymbolIndex:
        is_unchanged = not self._splits.held_out_names and not self._splits.held_out_paths
        return self._splits.index if is_unchanged else SymbolIndex(self.redacted_corpus)

    def redact_document(self, document: Document, filter_counts: Counter[str]) -> str:
        """Return the text of `document` without the definitions of held-out symbols and the lines that mention them."""
        lines = document.text.split("\n")
        held_out_lines = (
            range(1, len(lines) + 1)
            if document.path in self._splits.held_out_paths
            else self._get_held_out_line_numbers(document.path)
        )
        filter_counts.update({"files": 1, "lines kept out for the exam": len(held_out_lines)})
        return "\n".join(line for line_number, line in enumerate(lines, 1) if line_number not in held_out_lines)

    def _get_held_out_line_numbers(self, path: str) -> set[int]:
        symbols = (symbol for fact in self._splits.held_out_facts for symbol in (fact.symbol, fact.symbol.declaration))
        file_symbols = (symbol for symbol in symbols if symbol and symbol.path == path)
        held_out_lines = {
            line_number for symbol in file_symbols for line_number in range(symbol.start_line, symbol.end_line + 1)
        }
        document = self._splits.index.corpus.documents[path]
        lines = document.lines if self._splits.mentions_held_out_symbol(document.text) else ()
        return held_out_lines | {
            line_number for line_number, line in enumerate(lines, 1) if self._splits.mentions_held_out_symbol(line)
        }
