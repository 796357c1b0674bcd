"""Divides a corpus into the units that `search` ranks: definitions, documented parameters and sections."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from ..chunking import split_document
from ..documents import Document
from ..licenses import find_license_lines
from ..symbols.index import SymbolIndex
from ..symbols.parser import Symbol

MAX_SECTION_CHARS = 1200
MAX_SUMMARY_CHARS = 110
CONSTRUCTOR_NAMES = ("__init__", "__new__", "constructor", "initialize")
# The first line of a parameter's description in Sphinx, Javadoc, Google, NumPy and Markdown style.
_PARAMETER_HEADER = re.compile(
    r"(?P<indent>\s*)(?:"
    r"@param\s+(?:\{[^}]*\}\s+)?\[?(?P<tag>\w+)\S*\s+(?:-\s+)?"
    r"|:(?:param|parameter|arg|keyword|ivar|var)\s+(?:[^:]*\s)?[\\*]*(?P<field>\w+):\s*"
    r"|(?:[-*]\s+)?[`*]*(?P<plain>\w+)[`*]*(?:\s*\(.*?\))?(?:\s:\s.*|:\s*|\s+-\s+(?:\*\(optional\)\*\s*)?|\s*$)"
    r")"
)
_REGISTRATION = re.compile(r"""(?m)^\s+["']([A-Za-z_]\w+)["']: (\w+),?$""")
_MARKUP = re.compile(r":(?:\w+:)+(?=`)~?|(?<=`)[~.]+|\{@\w+ |[`*]|\\(?=s\b)")
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?=\s|$)|::")


@dataclass(frozen=True, eq=False)
class Entry:
    kind: Literal["symbol", "parameter", "section"]
    name: str
    """The identifier, or the title of a section."""
    label: str
    """The name in its context, as in `Cart.add` and `Cart.add(quantity=...)`."""
    path: str
    line: int
    """The line to cite."""
    start_line: int
    end_line: int
    doc: str
    """The prose that describes it."""
    symbol: Symbol | None = None
    """The definition, or the one that has the parameter."""
    alias: str = ""
    """The key under which a table in its file registers it, as in `{"sum": do_sum}`. Users often know only that."""

    @property
    def summary(self) -> str:
        return textwrap.shorten(extract_first_sentence(self.doc), MAX_SUMMARY_CHARS, placeholder="...")


def extract_first_sentence(text: str) -> str:
    """Return the first sentence of the first paragraph of prose in `text`, on one line and without markup."""
    paragraphs = (paragraph for paragraph in re.split(r"\n\s*\n", text) if re.match(r"\s*[\w`\"'(:*]", paragraph))
    paragraph = next((p for p in paragraphs if not re.match(r"\s*(```|:[\w ]+:\s)", p)), "")
    prose = " ".join(_MARKUP.sub("", re.split(r"\n\s*(?::[\w ]+:\s|@\w+ |>>> |Args:)", paragraph)[0][:1000]).split())
    match = _SENTENCE_END.search(prose)
    return f"{prose[: match.start()]}." if match else prose


def iter_entries(index: SymbolIndex) -> Iterator[Entry]:
    for path, document in index.corpus.documents.items():
        if path not in index.files:
            yield from _iter_section_entries(document)
            continue
        aliases = {name: key for key, name in _REGISTRATION.findall(document.text) if key != name}
        for symbol in index.files[path].symbols:
            is_overload = any(name.endswith("overload") for name in symbol.decorators)
            # Of a C prototype and its definition, the one below the doc comment is the entry.
            is_duplicate = (symbol.definition and not symbol.doc) or (symbol.declaration and symbol.declaration.doc)
            if symbol.kind not in ("scope", "container") and not (symbol.is_local or is_overload or is_duplicate):
                doc = symbol.doc or _read_attribute_doc(symbol, document)
                lines = symbol.name_line, symbol.start_line, symbol.end_line
                alias = aliases.get(symbol.local_name, "") if symbol.kind != "variable" else ""
                yield Entry("symbol", symbol.name, symbol.local_name, path, *lines, doc, symbol, alias)
                yield from _iter_parameter_entries(symbol, document)


def get_parameters(symbol: Symbol) -> dict[str, str | None]:
    """Return the default of each parameter that a caller of `symbol` passes. For a class, those of its constructor."""
    constructors = (child for child in symbol.children if child.name in CONSTRUCTOR_NAMES)
    function = symbol if symbol.kind == "function" else next(constructors, symbol)
    return {name: default for name, default in function.parameters.items() if name not in ("self", "cls")}


def _read_attribute_doc(symbol: Symbol, document: Document) -> str:
    """Return the `#` comment above a Python definition, or the string below it, which documents an attribute."""
    if symbol.kind != "variable" or not symbol.path.endswith((".py", ".pyi")):
        return ""
    if match := re.match(r'(?s)\s*"""(.*?)"""', document.get_excerpt(symbol.end_line + 1, symbol.end_line + 12)):
        return " ".join(match[1].split())
    lines_above = (document.lines[index].strip() for index in range(symbol.start_line - 2, -1, -1))
    comments = list(takewhile(lambda line: line.startswith("#"), lines_above))
    return "\n".join(line.lstrip("#: ") for line in reversed(comments))


def _iter_parameter_entries(symbol: Symbol, document: Document) -> Iterator[Entry]:
    owner_label = symbol.owner if symbol.name in CONSTRUCTOR_NAMES else symbol.local_name
    names = {*get_parameters(symbol), *(child.name for child in symbol.children if child.kind == "variable")}
    doc_lines = symbol.doc.split("\n")
    for doc_index, doc_line in enumerate(doc_lines if names else ()):
        header = _PARAMETER_HEADER.match(doc_line[:500])
        if not header or (name := header["tag"] or header["field"] or header["plain"]) not in names:
            continue
        names.remove(name)
        indent = header["indent"] + " "
        continuation = list(takewhile(lambda line, indent=indent: line.startswith(indent), doc_lines[doc_index + 1 :]))
        description = " ".join(" ".join([doc_line[header.end() :], *continuation]).split())
        # A comment precedes its definition, and a docstring is inside it.
        line_numbers = range(max(1, symbol.start_line - len(doc_lines) - 2), symbol.end_line + 1)
        line = next((n for n in line_numbers if doc_line.strip() in document.lines[n - 1]), symbol.name_line)
        if description:
            lines = line, line, min(line + len(continuation), len(document.lines))
            yield Entry("parameter", name, f"{owner_label}({name}=...)", document.path, *lines, description, symbol)


def _iter_section_entries(document: Document) -> Iterator[Entry]:
    license_lines = find_license_lines(document)
    for path, title, start_line, end_line in split_document(document, MAX_SECTION_CHARS):
        lines = [document.lines[n - 1] for n in range(start_line, end_line + 1) if n not in license_lines]
        body = "\n".join(line for line in lines if line.strip("# ") != title or not line.strip())
        if text := re.sub(r"(?m)^([=\-~^\"'#*+])\1{2,}\s*$", "", body).strip():
            yield Entry("section", title, title, path, start_line, start_line, end_line, text[: 2 * MAX_SECTION_CHARS])
