"""Loads the corpus. Tools, teachers and training read the user's files only through it."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from ..core.errors import ConfigError, DataError
from ..recipes.schema import CorpusFilter
from .file_filter import Role, read_directory
from .git import checkout_repository, get_commit, is_git_url, split_url
from .jsonl_reader import DocumentRow, read_document_rows
from .secrets.masking import contains_mask, mask_secrets
from .symbols.languages import detect_language


@dataclass(frozen=True)
class Document:
    path: str
    text: str
    """Has LF line endings and masked credentials."""
    role: Role
    title: str = ""
    summary_chars: int = 0
    """The length of the title and abstract at the start of a paper's text, or 0 if it has no abstract."""
    year: int | None = None
    references: tuple[str, ...] = ()

    def is_published_after(self, paper: "Document") -> bool:
        """Return whether this document is `paper`, cites it, or has a later year."""
        is_later = bool(self.year and paper.year and self.year > paper.year)
        return is_later or paper.path == self.path or paper.path in self.references

    @cached_property
    def lines(self) -> list[str]:
        # Not splitlines(), which also breaks at form feeds and would shift line numbers.
        return self.text.removesuffix("\n").split("\n")

    def get_excerpt(self, start_line: int, end_line: int) -> str:
        return "\n".join(self.lines[start_line - 1 : end_line])

    def count_chars(self, start_line: int, end_line: int) -> int:
        """Return the length of `get_excerpt(start_line, end_line)` in constant time."""
        return self._line_offsets[min(end_line, len(self.lines))] - self._line_offsets[start_line - 1] - 1

    @cached_property
    def _line_offsets(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.lines), initial=0))


@dataclass(frozen=True)
class Corpus:
    name: str
    origin: str
    """The path or URL that reloads this corpus, without credentials."""
    documents: dict[str, Document]
    skipped: dict[str, str] = field(default_factory=dict)
    """The skip reason of each excluded path."""
    commit: str | None = None
    is_literature: bool = False
    """Whether the documents have abstracts or the exam asks for relevant documents. The tool is then BM25 search."""
    targets: dict[str, Document] = field(default_factory=dict)
    """The papers whose references an exam asks for. They are not in `documents`."""
    redacted_paths: tuple[str, ...] = ()
    """The documents in which lines with exam questions were blanked."""

    @cached_property
    def hash(self) -> str:
        hasher = hashlib.sha256(self.name.encode())
        for document in self.documents.values():
            hasher.update(f"\0{document.path}\0{document.text}".encode(errors="replace"))
            if document.year or document.references:
                hasher.update(repr((document.year, document.references)).encode())
        return hasher.hexdigest()[:16]

    def get_documents_by_role(self, *roles: Role) -> list[Document]:
        return [document for document in self.documents.values() if document.role in roles]

    def get_excluded_paper_ids(self, target: str) -> frozenset[str]:
        """Return the ids of the paper `target`, of the papers that cite it, and of those from a later year."""
        paper = self.documents.get(target) or self.targets.get(target)
        return (
            frozenset(id_ for id_, other in self.documents.items() if other.is_published_after(paper))
            if paper
            else frozenset()
        )

    def get_masked_paths(self) -> list[str]:
        return [path for path, document in self.documents.items() if contains_mask(document.text)]

    def format_summary(self) -> str:
        role_counts = Counter(document.role for document in self.documents.values())
        role_summary = ", ".join(f"{count} {role}" for role, count in sorted(role_counts.items()))
        redaction_summary = f"; exam questions blanked in {len(self.redacted_paths)}" if self.redacted_paths else ""
        skip_summary = _format_skip_counts(self.skipped)
        return f"{self.name}: {len(self.documents)} files ({role_summary}); skipped {skip_summary}{redaction_summary}"


def load_corpus(source: str | Path, corpus_filter: CorpusFilter | None = None) -> Corpus:
    """Load `source`: a directory, a git URL with an optional `@commit`, or a JSONL file of documents."""
    source, corpus_filter = str(source), corpus_filter or CorpusFilter()
    if is_git_url(source):
        url, public_url, revision = split_url(source)
        root, commit = checkout_repository(url, public_url, revision or corpus_filter.commit)
        name, origin = public_url.rstrip("/").split("/")[-1].removesuffix(".git"), f"{public_url}@{commit}"
    else:
        root = Path(source).expanduser().resolve()
        if not root.exists():
            raise DataError(f"The corpus {source} does not exist.")
        name, origin = root.name if root.is_dir() else root.stem, str(root)
        commit = get_commit(root) if root.is_dir() else None
    if corpus_filter.commit and commit and not commit.startswith(corpus_filter.commit):
        raise ConfigError(f"corpus.commit={corpus_filter.commit}, but the corpus is at commit {commit}.")
    try:
        documents, skipped = _read_documents(root, corpus_filter, is_tracked=is_git_url(source))
    except MemoryError as error:
        error.__traceback__ = None  # Its frames reference all the text that was read.
        message = f"The corpus {origin} does not fit in memory. Use a subset of it, or set corpus.include."
        raise DataError(message) from error
    if not documents:
        raise DataError(f"The corpus {origin} has no text to study; skipped {_format_skip_counts(skipped)}.")
    return Corpus(name, origin, documents, skipped, commit, any(paper.summary_chars for paper in documents.values()))


def _read_documents(
    root: Path, corpus_filter: CorpusFilter, *, is_tracked: bool
) -> tuple[dict[str, Document], dict[str, str]]:
    """Return the documents of a directory or JSONL file with credentials masked, and the reason for each omission."""
    if root.is_dir():
        texts, skipped = read_directory(root, corpus_filter, is_tracked=is_tracked)
        documents = {}
        for path in sorted(texts):
            text, role = texts.pop(path)
            documents[path] = Document(path, mask_secrets(text, path), role)
        return documents, skipped
    if root.suffix.lower() != ".jsonl":
        raise DataError(f"The corpus {root} must be a directory, a git URL or a .jsonl file of documents.")
    rows, skipped = read_document_rows(root, corpus_filter)
    return {row.id: _build_document(row) for row in rows}, skipped


def _build_document(row: DocumentRow) -> Document:
    title, abstract = mask_secrets(row.title), mask_secrets(row.abstract)
    body = mask_secrets(row.body, row.id if detect_language(row.id) else "")
    summary = "\n\n".join(filter(None, (title, abstract)))
    text = "\n\n".join(filter(None, (summary, body)))
    return Document(row.id, text, "docs", title, len(summary) if abstract else 0, row.year, row.references)


def _format_skip_counts(skipped: dict[str, str]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in Counter(skipped.values()).most_common()) or "none"
