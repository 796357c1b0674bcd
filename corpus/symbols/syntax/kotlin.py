"""Reads the modifiers, annotations, parameters, receiver and package of a Kotlin declaration."""

import re
from typing import TYPE_CHECKING

from tree_sitter import Node

from .nodes import (
    find_child,
    get_assigned_text,
    get_field_text,
    get_text,
    get_text_after,
    iter_ancestors,
    normalize_qualified_name,
)

if TYPE_CHECKING:
    from ..parser import Symbol


def get_modifiers(node: Node) -> list[str]:
    """Return the text of each modifier and annotation of `node`."""
    modifiers = find_child(node, "modifiers")
    return [get_text(child) for child in modifiers.children] if modifiers else []


def complete_symbol(symbol: "Symbol", node: Node) -> bool:
    modifiers, (*_, root) = get_modifiers(node), iter_ancestors(node)
    symbol.namespace = get_text(find_child(find_child(root, "package_header"), "qualified_identifier"))
    symbol.decorators = [match[1] for text in modifiers if (match := re.match(r"@(?:\w+:)?([^(<\s]+)", text))]
    symbol.is_override, symbol.is_partial = "override" in modifiers, "expect" in modifiers
    symbol.is_file_local = symbol.parent is None and "private" in modifiers
    symbol.value = get_assigned_text(node) if "const" in modifiers else None
    # The grammar can read a declaration's annotations and modifiers as an expression, and report no error.
    previous_sibling = node.prev_named_sibling
    symbol.has_parse_error = previous_sibling is not None and previous_sibling.type == "annotated_expression"
    if node.type == "companion_object":
        symbol.name = get_field_text(node, "name") or "Companion"
    elif "enum" in modifiers:
        symbol.kind = "enum"
    elif node.type == "property_declaration":
        symbol.is_associated = symbol.parent is not None and symbol.parent.kind == "enum"
    if symbol.parent is None and node.type != "type_alias" and (receiver := _find_receiver(node)):
        symbol.owner, symbol.is_associated = normalize_qualified_name(get_text(receiver)).rstrip("?"), True
    # An override without a visibility modifier inherits one, which may be `protected`.
    if symbol.parent and symbol.is_override and {"public", "protected", "internal"}.isdisjoint(modifiers):
        symbol.parent.add_unlisted_kinds(symbol.kind)
    parameter_list = find_child(find_child(node, "primary_constructor"), "class_parameters")
    parameter_list = parameter_list or find_child(node, "function_value_parameters")
    name = ""
    for child in parameter_list.children if parameter_list else ():
        if child.type in ("parameter", "class_parameter"):
            name = get_text(find_child(child, "identifier"))
            symbol.parameters[name] = get_assigned_text(child)
        elif child.type == "=":
            symbol.parameters[name] = get_text_after(child)
    if symbol.name.startswith("`"):
        symbol.kind, symbol.name = "scope", ""
        if symbol.parent:
            symbol.parent.add_unlisted_kinds("function", "variable")
    return True


def _find_receiver(node: Node) -> Node | None:
    """Return the receiver type of an extension function or property, if it is a named type."""
    dot = find_child(node, ".")
    receiver = dot and dot.prev_named_sibling
    return receiver if receiver and re.fullmatch(r"[\w.]+\??", normalize_qualified_name(get_text(receiver))) else None
