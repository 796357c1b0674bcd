"""Marks the symbols of a C, C++ or C# file that depend on conditional compilation."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .parser import Symbol

_DIRECTIVE = re.compile(r"\s*#\s*(if|el|endif|include)(\w*)\s*(.*)")


def mark_conditional_symbols(
    symbols: Iterable["Symbol"], lines: Sequence[str], *, parses_all_branches: bool
) -> set[str]:
    """Set `has_directive` and `is_ambiguous` on `symbols`, and return the words of the branches that were not parsed.

    A grammar without `parses_all_branches` skips `#else` and `#elif` branches.
    """
    directive_lines, conditional_lines, disabled_lines, skipped_words = [], set(), set(), set()
    branches: list[str] = []
    for line_number, line in enumerate(lines, 1):
        if directive := _DIRECTIVE.match(line):
            directive_lines.append(line_number)
            if directive[1] == "if":
                branches.append(_classify_condition(directive, "\n".join(lines[line_number : line_number + 2])))
            elif directive[1] != "include":
                branches[-1:] = ["alternative"] if directive[1] == "el" else []
        elif set(branches) - {"include guard"}:
            conditional_lines.add(line_number)
            if "disabled" in branches:
                disabled_lines.add(line_number)
            if "alternative" in branches and not parses_all_branches:
                skipped_words.update(re.findall(r"\w+", line))
    for symbol in symbols if directive_lines else ():
        start_index, end_index = (bisect_left(directive_lines, line) for line in (symbol.start_line, symbol.end_line))
        symbol.has_directive = start_index < end_index
        symbol.is_ambiguous = symbol.name_line in disabled_lines or symbol.name in skipped_words
        if symbol.name_line in conditional_lines:
            symbol.value = None
    return skipped_words


def _classify_condition(directive: re.Match[str], following_text: str) -> str:
    if re.match(r"(0|false)\s*(/|$)", directive[3]):
        return "disabled"
    guard = re.match(r"ndef (\w+)| !\s*defined\W+(\w+)", f"{directive[2]} {directive[3]}")
    is_guard = guard and re.search(rf"#\s*define\s+{guard[1] or guard[2]}(?!\w| +[^\s/#])", following_text)
    return "include guard" if is_guard else "conditional"
