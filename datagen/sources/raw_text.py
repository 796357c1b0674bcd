"""The files of the corpus as raw text, without held-out lines."""

from collections.abc import Iterator

from ...corpus.documents import Role
from ..source import CorpusSource, GenerationStats, TextRecord


class RawTextSource(CorpusSource):
    record_type = TextRecord
    document_roles: tuple[Role, ...]

    def get_cache_inputs(self) -> object:
        return self.corpus.held_out_inputs

    def generate_records(self, stats: GenerationStats) -> Iterator[TextRecord]:
        splits, redactor = self.corpus.get_splits(), self.corpus.get_redactor()
        for document in self.corpus.original.get_documents_by_role(*self.document_roles):
            if splits.is_new(document.path) and document.path not in splits.held_out_paths:
                yield TextRecord(path=document.path, text=redactor.redact_document(document, stats.filter_counts))


class CodeSource(RawTextSource):
    name = "code"
    document_roles = ("code", "tests")


class DocsSource(RawTextSource):
    name = "docs"
    document_roles = ("docs",)
