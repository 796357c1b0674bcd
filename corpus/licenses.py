"""Finds licence text, by file name and by content: whole files, appendices and header comments."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

from .documents import Document
from .symbols.languages import detect_language

MIN_LEGAL_CHARACTER_SHARE = 0.6
"""Prose with this share of legal paragraphs counts as one licence, including the paragraphs between them."""

_NAMES = r"((UN)?LICEN[CS]ES?|COPYING|COPYRIGHT|NOTICES?|PATENTS|EULA)"
_LICENSE_PATH = re.compile(
    rf"(.*/)?(([\w-]+[-_.])?{_NAMES}([-_.][^/]*)?"
    rf"|(?i:([\w-]+[-_.])?{_NAMES}(-[\w-]+)?(\.txt)?|{_NAMES}\.(md|rst|html)|licen[cs]es/[^/.]+(\.[\d.]*(txt|md))?))"
)
# Matched against lower-cased words joined by single spaces, so comment markers and line wrapping do not matter.
_LICENSE_PHRASE = re.compile(
    "permission is hereby granted|redistribution and use in source and binary forms"
    "|permission to use copy modify|permission is granted to (anyone|copy)|licensed under (the|either)"
    "|licensed to the apache software foundation|terms and conditions for (use reproduction|copying)"
    "|is free software you can redistribute|everyone is permitted to copy and distribute"
    "|subject to the terms of the mozilla|mozilla public license version|free and unencumbered software"
    "|(software|program) is provided (by .{0,80} )?as is|under the terms of (the gnu|this eclipse|the eclipse)"
    "|gnu [a-z ]{0,25}license version|creative commons legal code|the artistic license"
    "|by exercising the licensed rights|spdx license identifier|is governed by an? .{0,20}license"
)
_LEGAL_TERM = re.compile(
    r"licen[cs]|copyright|warrant|liab(le|ility)|redistribut|derivative work|contributor|patent|infring|hereby"
    r"|endorse|sublicens|covered (work|software)|corresponding source|convey|terms and conditions|free software"
)
_WORD = re.compile(r"[a-z0-9]+")


def find_license_lines(document: Document) -> frozenset[int]:
    """Return the 1-based numbers of the lines of `document` that belong to a licence."""
    if detect_language(document.path) is None and _LICENSE_PATH.fullmatch(document.path):
        return frozenset(range(1, len(document.lines) + 1))
    # A paper's text may end in a licence notice, but its title and abstract are one section with it.
    if document.summary_chars or not _LICENSE_PHRASE.search(_normalize_text(document.text)):
        return frozenset()
    texts = {
        paragraph: _normalize_text(document.get_excerpt(paragraph[0], paragraph[-1]))
        for paragraph in _iter_paragraphs(document.lines)
    }
    is_legal = {key: bool(_LEGAL_TERM.search(text) or _LICENSE_PHRASE.search(text)) for key, text in texts.items()}
    runs = [list(run) for is_legal_run, run in groupby(texts, is_legal.get) if is_legal_run]
    legal_paragraphs = list(chain.from_iterable(runs))
    legal_share = sum(len(texts[paragraph]) for paragraph in legal_paragraphs) / sum(map(len, texts.values()))
    is_prose = document.role == "docs" or "." not in document.path.rpartition("/")[2]
    if is_prose and legal_share >= MIN_LEGAL_CHARACTER_SHARE:
        runs = [legal_paragraphs]
    licenses = (run for run in runs if any(_LICENSE_PHRASE.search(texts[paragraph]) for paragraph in run))
    return frozenset(line_number for run in licenses for line_number in range(run[0].start, run[-1].stop))


def _normalize_text(text: str) -> str:
    return " ".join(_WORD.findall(text.lower()))


def _iter_paragraphs(lines: Sequence[str]) -> Iterator[range]:
    """Yield ranges of line numbers. A line without words ends a paragraph, as does the end of a comment."""
    start, previous_marker = None, ""
    for line_number, line in enumerate([*lines, ""], 1):
        has_words = any(map(str.isalnum, line))
        if start is not None and (not has_words or (previous_marker and not line.startswith(previous_marker))):
            yield range(start, line_number + 1 if line.strip() == "*/" else line_number)
            start = None
        if has_words and start is None:
            start = line_number
        marker = re.match(r"//|#(?= )|--|;;|.*\*/\s*$", line)
        previous_marker = marker[0] if marker else ""
