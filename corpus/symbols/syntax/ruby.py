"""Reads the names and parameters of Ruby definitions, and detects class bodies that define methods dynamically."""

import re
from typing import TYPE_CHECKING

from tree_sitter import Node

from .nodes import UNNAMED_PARAMETER, find_child, get_field_text, get_text, join_names, normalize_qualified_name

if TYPE_CHECKING:
    from ..parser import Symbol

_DEFINITIONS = ("method", "singleton_method", "class", "module", "comment")
_STATIC_STATEMENT = re.compile(
    r"(include|extend|prepend|require|require_relative|private_constant|autoload)\b|[A-Z@][\w@]* *(\|\|)?=|"
    r"(private|protected|public|private_class_method)(\Z| +def |[ (]+:\w+[?!=]?(,\s*:\w+[?!=]?)*\)?\Z)"
)


def complete_symbol(symbol: "Symbol", node: Node) -> bool:
    body = node.child_by_field_name("body")
    if node.type in ("class", "module"):
        name = get_field_text(node, "name")
        qualifier, _, symbol.name = normalize_qualified_name(name).rpartition(".")
        symbol.owner = join_names("" if name.startswith("::") else symbol.owner, qualifier)
        # Instance variables have no declaration.
        symbol.add_unlisted_kinds("variable", *(("function",) if _has_dynamic_statement(body) else ()))
        if node.type == "module" and not find_child(body, "method", "singleton_method", "singleton_class"):
            symbol.kind = "container"
    elif node.type == "assignment":
        if node.parent and node.parent.type not in ("program", "body_statement"):
            symbol.value = None
    elif symbol.kind == "function":
        parameter_list = node.child_by_field_name("parameters")
        for parameter in parameter_list.named_children if parameter_list else ():
            if parameter.type != "comment":
                name = get_text(parameter) if parameter.type == "identifier" else get_field_text(parameter, "name")
                symbol.parameters[name or UNNAMED_PARAMETER] = get_field_text(parameter, "value") or None
        is_operator = not re.fullmatch(r"\w+[?!=]?", get_field_text(node, "name"))
        if is_operator or get_field_text(node, "object") not in ("", "self"):
            symbol.kind, symbol.name = "scope", ""
            if symbol.parent:
                symbol.parent.add_unlisted_kinds("function")
    return True


def _has_dynamic_statement(body: Node | None) -> bool:
    """Return whether a statement of `body` may define a method without `def`, or define one conditionally."""
    return body is not None and any(
        _has_dynamic_statement(child.child_by_field_name("body"))
        if child.type == "singleton_class"
        else child.type not in _DEFINITIONS and not _STATIC_STATEMENT.match(get_text(child))
        for child in body.named_children
    )
