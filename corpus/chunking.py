"""Splits documents into sections: prose at its headings, and any other text by size."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from .documents import Document


class Section(NamedTuple):
    path: str
    title: str
    start_line: int
    end_line: int


def split_document(document: Document, max_chars: int) -> Iterator[Section]:
    """Yield sections that cover every line once. A section exceeds `max_chars` only if it is a single line."""
    lines = document.lines
    headings = dict(_iter_headings(document))
    for start, end in pairwise(sorted({0, *headings, len(lines)})):
        chunk_start, character_count = start, 0
        for index in range(start, end):
            character_count += len(lines[index]) + 1
            if index + 1 == end or character_count + len(lines[index + 1]) > max_chars:
                yield Section(document.path, headings.get(start, ""), chunk_start + 1, index + 1)
                chunk_start, character_count = index + 1, 0


def _iter_headings(document: Document) -> Iterator[tuple[int, str]]:
    is_markdown = document.path.lower().endswith((".md", ".mdx", ".markdown", ".ipynb"))
    if not is_markdown and not document.path.lower().endswith(".rst"):
        return
    underline = re.compile(r"([=-])\1{2,}\s*" if is_markdown else r"([=\-~^\"'#*+`])\1{2,}\s*")
    lines, is_in_code_block = document.lines, False
    for index, (line, next_line) in enumerate(pairwise([*lines, ""])):
        if is_markdown and line.lstrip().startswith(("```", "~~~")):
            is_in_code_block = not is_in_code_block
        elif is_in_code_block:
            continue
        elif is_markdown and re.match(r"#{1,6} ", line):
            yield index, line.strip("# ")
        elif line.strip() and not underline.fullmatch(line) and underline.fullmatch(next_line):
            has_overline = index > 0 and lines[index - 1] == next_line
            yield (index - 1 if has_overline else index), line.strip()
