"""Excludes from parsing the valid Python syntax that tree-sitter's grammar doesn't support.

The parser skips the excluded tokens. Every node keeps its position and its text, whichever Python runs this code.
"""

import io
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from tokenize import TokenInfo

from tree_sitter import Range

Position = tuple[int, int]
"""A 1-based line number and a column in characters, as in `tokenize`."""

_LAYOUT_TYPES = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_BEFORE_UNARY_PLUS = ("case", "|", ",", "=", ":", *_OPENING)
_BEFORE_UNARY_STAR = ("=", ",", "return", "yield", "in")


@dataclass
class _Bracket:
    first_token: TokenInfo
    has_type_parameters: bool
    default_start: Position | None = None


def get_supported_ranges(text: str) -> list[Range]:
    """Return the ranges of `text` to parse: all but the spans that the grammar rejects."""
    lines = text.split("\n")
    line_offsets = [0, *accumulate(len(line.encode()) + 1 for line in lines)]

    def convert_position(position: Position) -> tuple[tuple[int, int], int]:
        row = position[0] - 1
        column = len(lines[row][: position[1]].encode())
        return (row, column), line_offsets[row] + column

    ranges, start, text_end = [], (1, 0), (len(lines), len(lines[-1]))
    for span_start, span_end in [*sorted(_iter_unsupported_spans(_read_tokens(text))), (text_end, text_end)]:
        if start < span_start:
            (start_point, start_byte), (end_point, end_byte) = map(convert_position, (start, span_start))
            ranges.append(Range(start_point, end_point, start_byte, end_byte))
        start = max(start, span_end)
    return ranges


def _read_tokens(text: str) -> list[TokenInfo]:
    """Return the tokens up to the first lexical error, without comments and indentation."""
    tokens = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type not in _LAYOUT_TYPES:
                tokens.append(token)
    return tokens


def _iter_unsupported_spans(tokens: Sequence[TokenInfo]) -> Iterator[tuple[Position, Position]]:
    brackets: list[_Bracket] = []
    statement_index = 0
    # The literal part of an f-string can equal an operator.
    strings = [token.string if token.type in (tokenize.OP, tokenize.NAME) else "" for token in tokens]
    for index, token in enumerate(tokens[:-1]):
        previous, string, next_token = strings[index - 1], strings[index], tokens[index + 1]
        bracket = brackets[-1] if brackets else None
        if token.type == tokenize.NEWLINE:
            statement_index = index + 1
        elif string == "lazy" and next_token.string in ("import", "from") and previous in ("", ";", ":"):
            yield token.start, next_token.start  # A lazy import (PEP 810).
        elif string == "+" and strings[statement_index] == "case" and previous in _BEFORE_UNARY_PLUS:
            yield token.start, token.end  # Unary plus in a pattern.
        elif string == "*" and not bracket and previous in _BEFORE_UNARY_STAR and next_token.string in _OPENING:
            yield token.start, token.end  # Unpacking of a display in a bare tuple.
        elif string == "for" and bracket and bracket.first_token.string in ("*", "**"):
            yield bracket.first_token.start, bracket.first_token.end  # Unpacking in a comprehension (PEP 798).
        elif string == "=" and bracket and bracket.has_type_parameters:
            bracket.default_start = bracket.default_start or token.start
        elif string in (",", "]") and bracket and bracket.default_start:
            yield bracket.default_start, token.start  # The default of a type parameter (PEP 696).
            bracket.default_start = None

        if string in _OPENING:
            has_type_parameters = string == "[" and index >= 2 and strings[index - 2] in ("def", "class", "type")
            brackets.append(_Bracket(next_token, has_type_parameters))
        elif string in _CLOSING and brackets:
            brackets.pop()

        # Inside brackets, the grammar parses a line indented less than its statement as the end of the block.
        is_dedented = next_token.start[0] > token.end[0] and next_token.start[1] < tokens[statement_index].start[1]
        if brackets and is_dedented and (token.type == tokenize.OP or next_token.start[1]):
            yield token.end, (next_token.start[0], 0)
