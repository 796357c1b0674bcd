"""Reads one file's definitions from its syntax tree. The code is never imported or run."""

import inspect
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tree_sitter import Node, QueryCursor

from ..documents import Document
from .comments import CommentSyntax, read_doc_comment
from .languages import Language, load_query, parse_source
from .preprocessor import mark_conditional_symbols
from .syntax.nodes import get_text, join_names, normalize_qualified_name

_TYPE_KINDS = ("class", "enum", "container")


class Import(NamedTuple):
    module: str
    name: str
    alias: str
    scope: "Symbol | None"


@dataclass(eq=False, slots=True)
class Symbol:
    name: str
    kind: str
    """function, class, enum, variable; or container and scope, which only contain other symbols."""
    path: str
    start_line: int
    end_line: int
    name_line: int
    parent: "Symbol | None"
    owner: str = ""
    """The dotted names that enclose it within its file."""
    is_declared_public: bool = True
    """By its language's visibility rule, regardless of the enclosing types."""
    is_associated: bool = False
    """It is in a type's namespace but is not a member to list: a Rust `const`, a Java enum's field, an extension."""
    is_private: bool = False
    """It or an enclosing type is not declared public, or is named with a leading underscore."""
    has_parse_error: bool = False
    """Its syntax tree has an error, so its other fields are unreliable."""
    value: str | None = None
    doc: str = ""
    parameters: dict[str, str | None] = field(default_factory=dict)
    """The source text of each parameter's default."""
    bases: list[str] = field(default_factory=list)
    decorators: list[str] = field(default_factory=list)
    raises: list[str | None] = field(default_factory=list)
    """The class that each raise statement names; None where it names none."""
    calls: set[str] = field(default_factory=set)
    bindings: Counter[str] = field(default_factory=Counter)
    unlisted_kinds: tuple[str, ...] = ()
    """The kinds of its members that have no Symbol, such as a method with a computed name."""
    children: list["Symbol"] = field(default_factory=list, repr=False)
    namespace: str = ""
    """The dotted C++ or C# namespace, or the Kotlin package. It is not part of `owner`."""
    is_file_local: bool = False
    """Other files can't reference it, as with a `static` function in a C source file."""
    is_partial: bool = False
    """Other declarations can add to it, as with a C# `partial` class."""
    is_interface: bool = False
    """Set only in C#, where a base list doesn't distinguish interfaces from classes."""
    is_override: bool = False
    """It has an `override` modifier."""
    is_ambiguous: bool = False
    """It is overloaded across files, is in `#if 0`, or may be redefined in a branch that was not parsed."""
    has_directive: bool = False
    """It contains `#if` or `#include`, so its contents depend on the build."""
    has_shared_doc: bool = False
    """Its comment may describe a group of adjacent declarations."""
    is_declaration: bool = False
    """It is a C or C++ prototype or `extern` declaration."""
    parameter_types: tuple[str, ...] = ()
    """Set only in C and C++, to match a declaration with its definition."""
    declaration: "Symbol | None" = field(default=None, repr=False)
    """The prototype of this definition, which supplies its visibility, defaults and doc comment."""
    definition: "Symbol | None" = field(default=None, repr=False)
    """The definition of this prototype. If set, the definition is the symbol that represents both."""

    def add_unlisted_kinds(self, *kinds: str) -> None:
        self.unlisted_kinds = tuple({*self.unlisted_kinds, *kinds})

    @property
    def full_name(self) -> str:
        return join_names(self.namespace, self.local_name)

    @property
    def local_name(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name

    @property
    def is_local(self) -> bool:
        """Whether it is defined inside a function or expression, where other code can't reference it."""
        return self.parent is not None and (self.parent.kind not in _TYPE_KINDS or self.parent.is_local)


class FileSymbols(NamedTuple):
    module_scope: Symbol
    """The scope of the calls and bindings outside any definition."""
    symbols: list[Symbol]
    imports: list[Import]
    has_error: bool
    language: Language
    opaque_words: set[str]
    """The words in macro bodies, aliases and skipped branches, which may be uses that no Symbol records."""


def read_symbols(document: Document, language: Language) -> FileSymbols:
    root = parse_source(document.text, language)
    definitions: dict[int, tuple[Node, str, dict[str, Node]]] = {}
    details: list[tuple[Node, dict[str, Node]]] = []
    for _, captured in QueryCursor(load_query(language)).matches(root):
        match = {name: nodes[0] for name, nodes in captured.items() if nodes and not name.startswith("_")}
        capture_name = next((name for name in match if name.startswith("definition.")), None)
        if capture_name:
            definitions[match[capture_name].id] = match[capture_name], capture_name.removeprefix("definition."), match
        elif "scope" in match:
            definitions.setdefault(match["scope"].id, (match["scope"], "scope", {}))
        elif match:
            anchor = match.get("decorated") or match.get("import.statement") or next(iter(match.values()))
            details.append((anchor, match))

    file_symbols = FileSymbols(
        Symbol("", "scope", document.path, 1, len(document.lines), 1, None), [], [], root.has_error, language, set()
    )
    # One pass in source order. `enclosing` is the stack of definitions that contain the current node.
    events = [(node, kind, match) for node, kind, match in definitions.values() if not _is_alias(match, definitions)]
    events += [(node, "", match) for node, match in details]
    events.sort(key=lambda event: (event[0].start_byte, -event[0].end_byte, not event[1]))
    enclosing: list[tuple[int, Symbol]] = []
    import_module, import_end_byte = "", 0
    for node, kind, match in events:
        while enclosing and enclosing[-1][0] <= node.start_byte:
            enclosing.pop()
        parent = enclosing[-1][1] if enclosing else None
        if kind:
            symbol = _create_symbol(node, kind, match, parent, document, language)
            if symbol is None:
                continue
            symbol.has_parse_error |= root.has_error and _is_affected_by_parse_error(node, symbol, document)
            file_symbols.symbols.append(symbol)
            (parent or file_symbols.module_scope).children.append(symbol)
            enclosing.append((node.end_byte, symbol))
        elif "import.statement" in match:
            import_module, import_end_byte = get_text(match["import.module"]), node.end_byte
        elif "opaque" in match:
            file_symbols.opaque_words.update(re.findall(r"\w+", get_text(node)))
        elif "import.name" not in match:
            _attach_detail(match, parent or file_symbols.module_scope, language)
        elif node.start_byte < import_end_byte:
            name = get_text(match["import.name"])
            alias = get_text(match["import.alias"]) if "import.alias" in match else name
            file_symbols.imports.append(Import(import_module, name, alias, parent))
    if language.has_global_names:
        _propagate_closure_details(file_symbols.symbols)
    if language.is_c_family or language.name == "csharp":
        file_symbols.opaque_words.update(
            mark_conditional_symbols(file_symbols.symbols, document.lines, parses_all_branches=language.is_c_family)
        )
    return file_symbols


def _propagate_closure_details(symbols: list[Symbol]) -> None:
    """Record that the raises and calls of a block or lambda may be those of its function, which often runs it."""
    for symbol in reversed(symbols):
        if symbol.kind == "scope" and (parent := symbol.parent) and parent.kind in ("function", "scope"):
            parent.calls.update(f".{call.lstrip('.')}" for call in symbol.calls)
            if not set(symbol.raises) <= set(parent.raises):
                parent.raises.append(None)


def _is_alias(match: dict[str, Node], definitions: dict[int, tuple[Node, str, dict[str, Node]]]) -> bool:
    """Return whether `match` is a variable that duplicates a function match, as in `const f = () => ...`."""
    value = match.get("value")
    return value is not None and value.id in definitions and definitions[value.id][1] == "function"


def _create_symbol(
    node: Node, kind: str, match: dict[str, Node], parent: Symbol | None, document: Document, language: Language
) -> Symbol | None:
    name_node = match.get("name", node)
    name = _parse_type_name(get_text(name_node)) if "name" in match else ""
    name_line = name_node.start_point[0] + 1
    end_line = node.end_point[0] + 1 if node.end_point[1] else node.end_point[0]
    symbol = Symbol(name, kind, document.path, min(node.start_point[0] + 1, name_line), end_line, name_line, parent)
    symbol.owner = (
        _parse_type_name(get_text(match["owner"])) if "owner" in match else parent.local_name if parent else ""
    )
    symbol.value = get_text(match["value"]) if "value" in match else None
    is_enum_field = node.type == "variable_declarator" and parent is not None and parent.kind == "enum"
    symbol.is_associated = node.type == "const_item" or is_enum_field
    if kind != "scope" and language.complete_symbol and not language.complete_symbol(symbol, node):
        return None
    if not symbol.name:
        symbol.owner = ""
        return symbol
    is_hidden = symbol.is_file_local and parent is None
    symbol.is_declared_public = kind == "container" or (not is_hidden and language.is_public(node, symbol.name))
    symbol.is_private = (
        symbol.name.startswith("_") or not symbol.is_declared_public or bool(parent and parent.is_private)
    )
    if language.comment_syntax:
        _attach_doc_comment(symbol, node, document.lines, language, language.comment_syntax)
    elif language.name != "python":
        symbol.doc = _read_leading_comment(node)
    return symbol


def _attach_doc_comment(
    symbol: Symbol, node: Node, lines: list[str], language: Language, syntax: CommentSyntax
) -> None:
    # The comment above a line belongs to the first definition in that line.
    is_first_line = node.start_point[0] + 1 == symbol.start_line
    if is_first_line and re.search(rb"[{;,]", lines[symbol.start_line - 1].encode()[: node.start_point[1]]):
        return
    symbol.doc = read_doc_comment(lines, symbol.start_line, syntax)
    if symbol.doc and (language.is_c_family or node.type == "simple_symbol"):
        is_doxygen = re.search(
            r"^\s*//[/!]|/\*[*!]", "\n".join(lines[max(0, symbol.start_line - 2) : symbol.start_line])
        )
        next_line = "".join(lines[symbol.end_line : symbol.end_line + 1])
        symbol.has_shared_doc = not is_doxygen and re.match(r"\s*(?!end\b)(\w|#\s*define)", next_line) is not None


def _attach_detail(match: dict[str, Node], symbol: Symbol, language: Language) -> None:
    if "parameter" in match:
        name = get_text(match["parameter"]).lstrip("*.")
        symbol.parameters[name] = get_text(match["default"]) if "default" in match else None
    elif "decorator" in match:
        symbol.decorators.append(get_text(match["decorator"]).split("(")[0])
        symbol.start_line = min(symbol.start_line, match["decorator"].start_point[0] + 1)
    elif "base" in match:
        base = get_text(match["base"])
        symbol.bases.append(
            normalize_qualified_name(base).split("(")[0] if language.has_global_names else re.split(r"[\[<]", base)[0]
        )
    elif "doc" in match:
        symbol.doc = _parse_docstring(get_text(match["doc"]))
    elif "raise" in match:
        exception_match = re.match(language.raise_pattern, get_text(match["raise"]))
        symbol.raises.append(exception_match[1] if exception_match else None)
    elif "call" in match:
        callee = get_text(match["call"])
        if language.has_global_names:
            callee = re.sub(r"<[^()]*>$", "", callee)
        is_name = callee.rstrip("?!").isidentifier()
        symbol.calls.add(callee if is_name else "." + re.split(r"\W", callee[-100:])[-1])
    elif "call.member" in match:
        symbol.calls.add("." + get_text(match["call.member"]))
    elif "binding" in match:
        symbol.bindings.update(re.findall(r"(?<![\w.])\w+(?![\w.\[])", get_text(match["binding"])))
    elif capture_name := next((name for name in match if name.startswith("unlisted.")), None):
        # A constructor's parameter declares a field of the enclosing class.
        owner = symbol.parent if symbol.kind == "function" and symbol.parent else symbol
        owner.add_unlisted_kinds(capture_name.removeprefix("unlisted."))


def _is_affected_by_parse_error(node: Node, symbol: Symbol, document: Document) -> bool:
    # Error recovery can move a method out of its class, which leaves it indented at the top level.
    if node.has_error or (symbol.parent is None and document.lines[symbol.name_line - 1][:1].isspace()):
        return True
    ancestor = node.parent
    while ancestor is not None and not ancestor.is_error:
        ancestor = ancestor.parent
    return ancestor is not None and (symbol.parent is not None or node.start_point[1] > 0)


def _parse_type_name(text: str) -> str:
    """Return the base name of a type: `Stack` for both `*Stack[T]` and `&'a Stack<T>`."""
    return text if text.isidentifier() else re.split(r"[\s*&:]", re.split(r"[\[<]", text)[0])[-1]


def _parse_docstring(literal: str) -> str:
    match = re.fullmatch(r"[rRuU]?(\"\"\"|'''|\"|')(.*)\1", literal, re.DOTALL)
    return inspect.cleandoc(match[2]) if match and match[1] not in match[2] else ""


def _read_leading_comment(node: Node) -> str:
    # A comment precedes the enclosing statement, which may wrap the definition in `export const`.
    row = node.start_point[0]
    while node.parent and node.parent.parent and node.parent.start_point[0] == row and not _is_body(node.parent):
        node = node.parent
    lines: list[str] = []
    sibling = node.prev_sibling
    while sibling and sibling.end_point[0] >= row - 1 and ("comment" in sibling.type or "attribute" in sibling.type):
        previous_sibling = sibling.prev_sibling
        if (
            previous_sibling
            and previous_sibling.end_point[0] == sibling.start_point[0]
            and "comment" not in previous_sibling.type
        ):
            break
        if "comment" in sibling.type:
            lines[:0] = get_text(sibling).splitlines()
        row, sibling = sibling.start_point[0], previous_sibling
    stripped_lines = (re.sub(r"^\s*(/\*+|//[/!]?|\*(?!/))? ?|\s*\*+/\s*$", "", line) for line in lines)
    return "\n".join(stripped_lines).strip()


def _is_body(node: Node) -> bool:
    return node.type.endswith(("body", "block", "list"))
