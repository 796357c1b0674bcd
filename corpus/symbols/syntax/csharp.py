"""Reads the modifiers, attributes, parameters and namespace of a C# declaration."""

from typing import TYPE_CHECKING

from tree_sitter import Node

from .nodes import find_child, get_assigned_text, get_field_text, get_text, iter_ancestors, join_names

if TYPE_CHECKING:
    from ..parser import Symbol


def get_declaration(node: Node) -> Node:
    """Return the node that has the modifiers of `node`: for a field's declarator, the field declaration."""
    return (node.type == "variable_declarator" and node.parent and node.parent.parent) or node


def get_modifiers(node: Node) -> set[str]:
    return {get_text(child) for child in get_declaration(node).children if child.type == "modifier"}


def complete_symbol(symbol: "Symbol", node: Node) -> bool:
    declaration, modifiers, ancestors = get_declaration(node), get_modifiers(node), list(iter_ancestors(node))
    namespaces = [ancestor for ancestor in ancestors if ancestor.type == "namespace_declaration"]
    namespaces += filter(None, [find_child(ancestors[-1], "file_scoped_namespace_declaration")])
    symbol.namespace = join_names(*(get_field_text(namespace, "name") for namespace in reversed(namespaces)))
    symbol.start_line = declaration.start_point[0] + 1
    symbol.is_partial, symbol.is_override = "partial" in modifiers, "override" in modifiers
    symbol.is_interface, symbol.is_file_local = node.type == "interface_declaration", "file" in modifiers
    if "const" in modifiers:
        symbol.value = get_assigned_text(node)
    for attribute_list in declaration.children:
        if attribute_list.type == "attribute_list" and not find_child(attribute_list, "attribute_target_specifier"):
            attributes = (child for child in attribute_list.children if child.type == "attribute")
            symbol.decorators += (get_field_text(attribute, "name") for attribute in attributes)
    if parameter_list := find_child(node, "parameter_list"):
        for parameter in parameter_list.children:
            if parameter.type == "parameter":
                symbol.parameters[get_field_text(parameter, "name")] = get_assigned_text(parameter)
        # The grammar has no node for a `params` array, which is always the last parameter.
        if name := get_field_text(parameter_list, "name"):
            symbol.parameters[name] = None
        if node.type == "record_declaration":
            symbol.add_unlisted_kinds("variable")
    # A question on public fields may or may not include properties and events.
    if symbol.parent and declaration.type in ("property_declaration", "event_declaration", "event_field_declaration"):
        symbol.parent.add_unlisted_kinds("variable")
    return True
