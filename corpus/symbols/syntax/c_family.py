"""Reads C and C++ declarators, and removes the macros that their grammars can't parse."""

import re
from typing import TYPE_CHECKING

from tree_sitter import Node

from .nodes import (
    UNNAMED_PARAMETER,
    find_child,
    get_field_text,
    get_text,
    iter_ancestors,
    join_names,
    normalize_qualified_name,
)

if TYPE_CHECKING:
    from ..parser import Symbol

HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".hxx")
_TYPE_SPECIFIERS = ("struct_specifier", "union_specifier", "class_specifier", "enum_specifier")
_MACRO = rb"[A-Z][A-Z0-9]*_[A-Z0-9_]+(?:\([^()\n]*\))?"
# `class API_MACRO Name {` is also a valid function definition, so the parser reports no error for it.
_CLASS_MACRO = re.compile(rb"\b(?:class|struct) +(%s) +(?!final\b)\w+(?: final)?\s*(?:\{|:[^:])" % _MACRO)
_UNSUPPORTED_SYNTAX = re.compile(
    rb"^#\s*if[^\n]*__cplusplus[^\n]*\n\s*(extern\s+\"C\"\s*\{|\};?)[^\n]*\s*#\s*endif"
    rb"|^[ \t]*(?:(?:static|extern|inline) )*"
    rb"((?:[A-Z0-9]+_)+(?:API|EXPORT|EXTERN|PUBLIC|INLINE|CONSTEXPR\d*|NODISCARD|NORETURN|DEPRECATED))(?=\s+\w)"
    rb"|(?:\)|\bconst|\boverride)\s+(%s)(?=\s*[;{]|\s+: | += 0;)"
    rb"|\w\s+([A-Z_]*GUARDED_BY\([^()\n]*\))"
    rb"|\bva_arg\(\w+(,[^()\n]*)\)"
    rb"|^[ \t]*(Q_OBJECT|\w*(?:BEGIN|END)_(?:DECLS|NAMESPACE))[ \t]*$" % _MACRO,
    re.MULTILINE,
)


def blank_class_macros(source: bytes) -> bytes:
    return _CLASS_MACRO.sub(_blank_group, source)


def blank_unsupported_syntax(source: bytes) -> bytes:
    """Replace attribute macros, conditional `extern "C"` braces and the type argument of `va_arg` with spaces."""
    return _UNSUPPORTED_SYNTAX.sub(_blank_group, source)


def _blank_group(match: re.Match[bytes]) -> bytes:
    start, end = (offset - match.start() for offset in match.span(match.lastindex or 0))
    return match[0][:start] + re.sub(rb"[^\n]", b" ", match[0][start:end]) + match[0][end:]


def complete_symbol(symbol: "Symbol", node: Node) -> bool:
    ancestors = list(iter_ancestors(node))
    namespaces = [get_field_text(parent, "name") for parent in ancestors if parent.type == "namespace_definition"]
    symbol.namespace = normalize_qualified_name(join_names(*reversed(namespaces)))
    statement = ancestors[0] if ancestors[0].type in ("declaration", "field_declaration", "type_definition") else node
    if node.type.startswith("preproc"):
        symbol.owner, symbol.namespace, symbol.is_associated = "", "", True
        symbol.value = symbol.value and re.sub(r'\s+//[^"]*$', "", symbol.value).strip()
    elif node.type == "enumerator":
        symbol.is_associated = symbol.parent is None or symbol.parent.kind != "enum"
    elif node.type in _TYPE_SPECIFIERS:
        if not _complete_type(symbol, node, statement):
            return False
    elif node.type != "alias_declaration" and not _complete_declarator(symbol, node, statement):
        return False
    while statement.parent and statement.parent.type == "template_declaration":
        statement = statement.parent
    symbol.start_line = statement.start_point[0] + 1
    if not symbol.path.endswith(HEADER_SUFFIXES):
        is_static = symbol.parent is None and "static" in _get_specifiers(statement)
        symbol.is_file_local = is_static or "" in namespaces or (symbol.kind != "function" and statement is node)
        symbol.is_file_local |= symbol.kind in ("class", "enum")
    return True


def _complete_type(symbol: "Symbol", node: Node, statement: Node) -> bool:
    name = node.child_by_field_name("name")
    if name is None and statement.type == "type_definition":
        name = find_child(statement, "type_identifier", "primitive_type")
        symbol.end_line = statement.end_point[0] + 1
    if name is None and symbol.kind == "enum":
        return False
    if name is None or get_text(name).endswith(">"):  # An anonymous type or a template specialization.
        symbol.kind = "scope"
    else:
        _set_name(symbol, name)
    return True


def _complete_declarator(symbol: "Symbol", node: Node, statement: Node) -> bool:
    is_definition = node.type == "function_definition"
    declarators = _unwrap_declarator(node.child_by_field_name("declarator") if is_definition else node)
    if not declarators:
        return False
    name, parent = declarators[-1], symbol.parent
    if not is_definition and parent and parent.kind in ("function", "scope"):
        parent.bindings[get_text(name)] += 1
        return False
    _set_name(symbol, name)
    if statement.type == "type_definition":
        # The struct or enum is the symbol, unless the typedef gives it a second name.
        specifier = statement.child_by_field_name("type")
        tag = get_field_text(specifier, "name") if specifier and specifier.type in _TYPE_SPECIFIERS else None
        return tag != symbol.name and not (tag == "" and name == node)
    functions = [declarator for declarator in declarators if declarator.type == "function_declarator"]
    # In `(*name)(int)`, a pointer is between the name and the parameter list.
    is_function = len(declarators) > 1 and declarators[-2] in functions
    if is_function or is_definition or name.type == "operator_cast":
        is_macro = not is_function or (len(functions) > 1 and declarators[-3] in functions)
        _complete_function(symbol, statement, None if is_macro else functions[-1])
        return True
    specifiers = _get_specifiers(statement)
    symbol.is_declaration = "extern" in specifiers and node.type != "init_declarator"
    is_pointer = any(declarator.type == "pointer_declarator" for declarator in declarators)
    is_constant = "constexpr" in specifiers or ("const" in specifiers and not is_pointer)
    # A constructor can replace the initializer of a non-static member.
    if is_constant and (parent is None or "static" in specifiers):
        is_only_declarator = len(statement.children_by_field_name("declarator")) == 1
        value = node.child_by_field_name("value") or statement.child_by_field_name("default_value")
        symbol.value = get_text(value) if value and is_only_declarator else None
    # An out-of-class definition of a static member repeats the member.
    return name.type != "qualified_identifier"


def _complete_function(symbol: "Symbol", statement: Node, declarator: Node | None) -> None:
    symbol.kind, symbol.is_declaration = "function", statement.type != "function_definition"
    parameter_list = declarator and declarator.child_by_field_name("parameters")
    parameter_types = []
    for parameter in parameter_list.children if parameter_list else ():
        if parameter.type in ("(", ")", ",", "comment") or get_text(parameter) == "void":
            continue
        declarators = _unwrap_declarator(parameter.child_by_field_name("declarator") or parameter)
        name = get_text(declarators[-1]) if declarators[-1].type == "identifier" else ""
        symbol.parameters[name or UNNAMED_PARAMETER] = get_field_text(parameter, "default_value") or None
        type_text = re.sub(r"/\*.*?\*/|=.*", "", get_text(parameter), flags=re.DOTALL)
        parameter_types.append([word for word in re.findall(r"\w+|[*&[]", type_text) if word not in (name, "const")])
    symbol.parameter_types = tuple(" ".join(words) for words in parameter_types)
    symbol.is_override = find_child(declarator, "virtual_specifier") is not None
    is_constructor = symbol.name.lstrip("~") == symbol.owner.rpartition(".")[2]
    is_macro = declarator is None or (symbol.name.isupper() and UNNAMED_PARAMETER in symbol.parameters)
    is_operator = re.match(r"operator\b", symbol.name) is not None
    is_deleted = find_child(statement, "delete_method_clause") is not None
    if is_constructor or is_macro or is_operator or is_deleted or not statement.child_by_field_name("type"):
        if symbol.parent and not is_constructor and not is_deleted:
            symbol.parent.add_unlisted_kinds(*(("function",) if is_operator else ("function", "variable")))
        symbol.kind, symbol.name = "scope", ""


def _set_name(symbol: "Symbol", name: Node) -> None:
    qualifier, _, symbol.name = normalize_qualified_name(get_text(name)).rpartition(".")
    symbol.owner = join_names(symbol.parent.local_name if symbol.parent else "", qualifier)
    symbol.name_line = name.end_point[0] + 1


def _unwrap_declarator(node: Node | None) -> list[Node]:
    """Return `node` and the declarators nested in it. The last is the declared name, if there is one."""
    declarators = []
    while node is not None:
        declarators.append(node)
        if not node.type.endswith("_declarator"):
            break
        children = (child for child in node.named_children if child.type.endswith(("declarator", "identifier", "name")))
        node = node.child_by_field_name("declarator") or next(children, None)
    return declarators


def _get_specifiers(statement: Node) -> set[str]:
    return {
        get_text(child) for child in statement.children if child.type in ("storage_class_specifier", "type_qualifier")
    }
