"""Reads a JSONL file of documents. A field is read, reported as unread, or rejected."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from ..core.console import log_info
from ..core.errors import DataError
from ..core.io import JsonObject, read_numbered_jsonl
from ..recipes.schema import CorpusFilter
from . import file_filter

ID_FIELDS = ("id", "path", "_id", "doc_id", "docid")
BODY_FIELDS = ("text", "content", "contents", "body", "page_content")
KNOWN_FIELDS = frozenset({*ID_FIELDS, *BODY_FIELDS, "title", "abstract", "year", "references"})
MIN_BODY_WORD_COUNT = 50
"""An unknown field of this length, in a row without a body or an abstract, is treated as a misnamed body."""
MAX_LISTED_FIELD_COUNT = 10


class DocumentRow(NamedTuple):
    id: str
    title: str
    abstract: str
    body: str
    year: int | None
    references: tuple[str, ...]


def read_document_rows(path: Path, corpus_filter: CorpusFilter) -> tuple[list[DocumentRow], dict[str, str]]:
    """Return the kept rows with unmasked text, and the reason for each skipped id."""
    if path.stat().st_size > file_filter.MAX_CORPUS_CHARS:
        # Filters and unread fields may bring it under the limit. This pass checks that and retains no text.
        for _ in _iter_rows(path, corpus_filter, {}, Counter()):
            pass
    skipped: dict[str, str] = {}
    unread_field_counts: Counter[str] = Counter()
    rows = list(_iter_rows(path, corpus_filter, skipped, unread_field_counts))
    if unread_field_counts:
        names = ", ".join(f"`{name}`" for name, _ in unread_field_counts.most_common(MAX_LISTED_FIELD_COUNT))
        log_info(f"{path.name}: fields not read: {names}. Text is read from `title`, `abstract` and `text`.")
    return rows, skipped


def _iter_rows(
    path: Path, corpus_filter: CorpusFilter, skipped: dict[str, str], unread_field_counts: Counter[str]
) -> Iterator[DocumentRow]:
    is_selected = file_filter.compile_path_filter(corpus_filter)
    kept_ids: set[str] = set()
    character_count = 0
    for line_number, raw_row in read_numbered_jsonl(path):
        location = f"{path}, line {line_number}"
        fields = _normalize_fields(raw_row, location)
        ids = [_parse_id(fields[name], name, location) for name in ID_FIELDS if name in fields]
        if fields and not ids and (corpus_filter.include or corpus_filter.exclude):
            raise DataError(f"{location}: corpus.include and corpus.exclude match `id` or `path`; the row has none.")
        ids = ids or [str(line_number)]
        if not is_selected(*ids):
            skipped[ids[0]] = file_filter.EXCLUDED_REASON
            continue
        row = _parse_row(ids[0], fields, location)
        unread_field_counts.update(name for name in fields if name not in KNOWN_FIELDS)
        if reason := _get_skip_reason(row, ids[-1]):
            skipped[row.id] = reason
            continue
        if row.id in kept_ids:
            raise DataError(f"{location}: the id '{row.id}' is used twice.")
        kept_ids.add(row.id)
        character_count += len(row.title) + len(row.abstract) + len(row.body)
        file_filter.check_size(path, len(kept_ids), character_count)
        yield row


def _normalize_fields(raw_row: JsonObject, location: str) -> JsonObject:
    """Lower-case the keys, and drop blank values: null, whitespace, and the NaN that data frames export."""
    fields = {}
    for key, value in raw_row.items():
        is_nan = isinstance(value, float) and math.isnan(value)
        if value is None or is_nan or (isinstance(value, str) and not value.strip()):
            continue
        name = key.strip().lower()
        if fields.setdefault(name, value) != value and name in KNOWN_FIELDS:
            raise DataError(f"{location}: `{name}` is given twice, in different spellings. Remove one.")
    return fields


def _parse_row(document_id: str, fields: JsonObject, location: str) -> DocumentRow:
    title, abstract, *bodies = (
        _parse_text(fields.get(name, ""), name, location) for name in ("title", "abstract", *BODY_FIELDS)
    )
    body = "\n\n".join(dict.fromkeys(filter(None, bodies)))
    for name, value in fields.items() if not body and not abstract else ():
        if name not in KNOWN_FIELDS and isinstance(value, str) and len(value.split()) >= MIN_BODY_WORD_COUNT:
            raise DataError(f"{location}: the row has no `text`, and `{name}` is not read. Rename it to `text`.")
    year = re.match(r"\s*(\d{4})\b", str(fields.get("year")))
    if fields.get("year") and not year:
        raise DataError(f"{location}: `year` must be a year, not {fields['year']!r:.40}.")
    references = fields.get("references", [])
    if not isinstance(references, list):
        raise DataError(f"{location}: `references` must be a list of ids, not {references!r:.40}.")
    if abstract and re.search(r"[\[\]\n]", document_id):
        raise DataError(
            f"{location}: a paper is cited as [id], so its id can't contain square brackets or line breaks."
        )
    reference_ids = tuple(_parse_id(value, "references", location) for value in references if value is not None)
    return DocumentRow(document_id, title, abstract, body, int(year[1]) if year else None, reference_ids)


def _parse_id(value: JsonValue, field_name: str, location: str) -> str:
    if isinstance(value, dict | list):
        raise DataError(f"{location}: an id in `{field_name}` must be a string or a number, not {value!r:.40}.")
    # A data frame exports the integers of a column with gaps as floats.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _parse_text(value, field_name, location).strip()


def _parse_text(value: JsonValue, field_name: str, location: str) -> str:
    """Return `value` with plain newlines and no lone surrogates. A list of strings is read as paragraphs."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n\n".join(map(str, value))
    if isinstance(value, dict | list):
        raise DataError(f"{location}: `{field_name}` must be a string or a list of strings, not {value!r:.40}.")
    text = str(value).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text.encode(errors="replace").decode()


def _get_skip_reason(row: DocumentRow, path: str) -> str | None:
    if not (row.title or row.abstract or row.body):
        return "no title, abstract or text"
    name = path.rpartition("/")[2]
    # An id without a dot, such as "secrets", is a page's name and not a file's.
    if "." in name and not row.abstract and file_filter.get_name_skip_reason(name) == "credentials":
        return "credentials"
    return file_filter.get_content_skip_reason(path, row.body)
