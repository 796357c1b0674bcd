"""Reads the doc comment above a definition by lines, and converts Doxygen, XML, KDoc and YARD markup to Javadoc's."""

import html
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

MAX_COMMENT_LINES = 400


class CommentSyntax(NamedTuple):
    line_prefix: str
    """The regular expression that starts a line of a doc comment."""
    block_prefix: str | None
    """The regular expression that starts a block doc comment."""


_NOT_DOCUMENTATION = re.compile(
    r"\s*(TODO|FIXME|XXX|NOLINT|Copyright\b|SPDX-|clang-format |rubocop:|frozen_string_literal|:nodoc:|[-=*#/]{4})"
    r"|\s*[@\\](file|defgroup|addtogroup|name|\{|\})(\s|$)"
)
_MARKUP_REPLACEMENTS = [
    (re.compile(pattern, re.MULTILINE | re.DOTALL), replacement)
    for pattern, replacement in (
        (r'<(param|typeparam) name="(\w+)">\s*(.*?)\s*</\1>', lambda m: f"\n@{m[1]} {m[2]} {' '.join(m[3].split())}"),
        (r'<exception cref="([^"]*)">', r"\n@throws \1 "),
        (r"<returns>\s*", "\n@return "),
        (r'<(?:see|seealso|paramref|typeparamref) \w+="(?:\w:)?([^"]*)" */>', r"`\1`"),
        (r"</?c>", "`"),
        (r"</?code>", "```"),
        (r"</?(?:para|remarks|example|value)>|</summary>", "\n\n"),
        (r"<summary>|</(?:exception|returns|see)>|<(?:see|inheritdoc)\b[^>]*>", ""),
        (r"^ *[@\\](?:brief|short|details) +", ""),
        (r"^ *\\(?=[a-z]{3,}\b)", "@"),
        (r"(?<!\S)[@\\][pca] (\w+)", r"`\1`"),
        (r"^ *@(?:param|property) *(?:\[[^\]\n]*\] *)?(\w+)(?: +\[[^\]\n]*\])?", r"@param \1"),
        (r"(?<![\w\]`])\[([A-Za-z_][\w.]*)\](?![(\[:])", r"`\1`"),
        (r"\n\s*\n(?=@)", "\n"),
        (r"\n\s*\n", "\n\n"),
    )
]


def read_doc_comment(lines: Sequence[str], start_line: int, syntax: CommentSyntax) -> str:
    """Return the text of the comment that ends directly above the 1-based `start_line`, or an empty string."""
    lines_above = lines[max(0, start_line - 1 - MAX_COMMENT_LINES) : start_line - 1]
    comment_lines: list[str] = []
    if syntax.block_prefix and lines_above and lines_above[-1].rstrip().endswith("*/"):
        text = "\n".join(lines_above)
        block = text[text.rfind("\n", 0, max(text.rfind("/*"), 0)) + 1 :].strip()
        if match := re.match(syntax.block_prefix, block):
            body = block[match.end() : -2].rstrip("*")
            comment_lines = [re.sub(r"^\s*\*(?!\*)", "", line) for line in body.split("\n")]
    else:
        for line in reversed(lines_above):
            if not (match := re.match(rf"\s*{syntax.line_prefix}", line)):
                break
            comment_lines.insert(0, line[match.end() :])
    text = textwrap.dedent("\n".join(comment_lines)).strip()
    if _NOT_DOCUMENTATION.match(text):
        return ""
    is_xml = "</" in text
    for pattern, replacement in _MARKUP_REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return (html.unescape(text) if is_xml else text).strip()
