"""Helpers for tree-sitter nodes."""

import re
from collections.abc import Iterator

from tree_sitter import Node

UNNAMED_PARAMETER = "..."
"""The key in `Symbol.parameters` of any parameter without a name."""


def get_text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def get_field_text(node: Node, field_name: str) -> str:
    return get_text(node.child_by_field_name(field_name))


def find_child(node: Node | None, *child_types: str) -> Node | None:
    return next((child for child in node.children if child.type in child_types), None) if node else None


def iter_ancestors(node: Node) -> Iterator[Node]:
    ancestor = node.parent
    while ancestor is not None:
        yield ancestor
        ancestor = ancestor.parent


def get_assigned_text(node: Node) -> str | None:
    """Return the text after the `=` token among the children of `node`, or None if it has no such token."""
    return get_text_after(find_child(node, "="))


def get_text_after(token: Node | None) -> str | None:
    """Return the text of the first named sibling after `token` that is not a comment."""
    sibling = token and token.next_named_sibling
    while sibling and "comment" in sibling.type:
        sibling = sibling.next_named_sibling
    return get_text(sibling) if sibling else None


def normalize_qualified_name(text: str) -> str:
    """Return `a.B.C` for `::a::B<T, U<V>>::C`."""
    replacement_count = 1
    while replacement_count:
        text, replacement_count = re.subn(r"<[^<>]*>", "", text)
    return "".join(text.split()).replace("::", ".").lstrip(".")


def join_names(*names: str) -> str:
    return ".".join(filter(None, names))
