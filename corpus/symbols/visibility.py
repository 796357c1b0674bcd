"""Each language's rule for whether a definition is declared public, apart from the types that enclose it."""

import re
from functools import lru_cache

from tree_sitter import Node

from .syntax import csharp, kotlin
from .syntax.nodes import find_child, get_field_text, get_text, iter_ancestors

_JAVA_INTERFACE_BODIES = ("interface_body", "annotation_type_body")
_RESTRICTED_MODIFIERS = frozenset(("private", "protected", "internal"))
_RUBY_PRIVATE_METHODS = ("initialize", "initialize_copy", "initialize_dup", "initialize_clone", "respond_to_missing?")


def is_public_in_python(node: Node, name: str) -> bool:
    return not name.startswith("_")


def is_public_in_go(node: Node, name: str) -> bool:
    return name[0].isupper()


def is_public_in_java(node: Node, name: str) -> bool:
    """Require `public`, which enum constants and the members of an interface have implicitly."""
    declaration = node.parent if node.type == "variable_declarator" and node.parent else node
    first_child = declaration.child(0)
    modifiers = {word.type for word in first_child.children} if first_child and first_child.type == "modifiers" else ()
    if declaration.parent and declaration.parent.type in _JAVA_INTERFACE_BODIES:
        return "private" not in modifiers
    return "public" in modifiers or node.type == "enum_constant"


def is_public_in_rust(node: Node, name: str) -> bool:
    """Require an unrestricted `pub`, which variants, their fields and the items of a trait have implicitly."""
    owner = node.parent and node.parent.parent
    if owner and (owner.type in ("trait_item", "enum_item", "enum_variant") or owner.child_by_field_name("trait")):
        return True
    return _get_child_text(node, "visibility_modifier") == "pub"


def is_public_in_javascript(node: Node, name: str) -> bool:
    return not name.startswith("#")


def is_public_in_typescript(node: Node, name: str) -> bool:
    """Require `export` at the top level, and for a member the absence of `private`, `protected` and `#`."""
    statement = node
    while statement.parent and re.search(r"declarator|(lexical|variable|ambient)_declaration", statement.parent.type):
        statement = statement.parent
    if statement.parent and statement.parent.type == "program":
        return False
    return not name.startswith("#") and _get_child_text(node, "accessibility_modifier") in ("", "public")


def is_public_in_c(node: Node, name: str) -> bool:
    """Require a public section for a member. `Symbol.is_file_local` has the rule for other definitions."""
    if node.type == "enumerator":
        return True
    body = next((ancestor for ancestor in iter_ancestors(node) if ancestor.type == "field_declaration_list"), None)
    if body is None:
        return True
    default_access = "private" if body.parent and body.parent.type == "class_specifier" else "public"
    sections = (access for offset, access in reversed(_list_access_specifiers(body)) if offset < node.start_byte)
    return next(sections, default_access) == "public"


def is_public_in_csharp(node: Node, name: str) -> bool:
    """Require `public`, which enum members and the members of an interface have implicitly."""
    body, modifiers = csharp.get_declaration(node).parent, csharp.get_modifiers(node)
    if body and body.parent and body.parent.type in ("interface_declaration", "enum_declaration"):
        return modifiers.isdisjoint(_RESTRICTED_MODIFIERS)
    return "public" in modifiers


def is_public_in_kotlin(node: Node, name: str) -> bool:
    return _RESTRICTED_MODIFIERS.isdisjoint(kotlin.get_modifiers(node))


def is_public_in_ruby(node: Node, name: str) -> bool:
    """Apply the last of the section, the call around the definition, and a later call that names it."""
    if node.type == "method" and name in _RUBY_PRIVATE_METHODS:
        return False
    statement = node
    while statement.parent and statement.parent.type not in ("body_statement", "program"):
        statement = statement.parent
    if node.type == "singleton_method":
        suffix = "_class_method"
    else:
        suffix = "" if node.type in ("method", "simple_symbol") else "_constant"
    access = "public"
    for call, method, names in _list_visibility_calls(statement.parent) if statement.parent else ():
        is_section = not names and call.type == "identifier" and call.start_byte < node.start_byte
        is_argument = call == statement or (name in names and call.start_byte > node.start_byte)
        if (is_section or is_argument) and re.fullmatch(rf"[a-z]+{suffix}", method):
            access = method
    return access.startswith("public")


@lru_cache(maxsize=16)
def _list_access_specifiers(body: Node) -> list[tuple[int, str]]:
    """Return the byte offset and the keyword of each access specifier in a C++ class body."""
    specifiers = []
    for child in body.children:
        if child.type == "access_specifier":
            specifiers.append((child.start_byte, get_text(child)))
        elif child.type.startswith(("preproc_if", "preproc_el")):
            specifiers += _list_access_specifiers(child)
    return specifiers


@lru_cache(maxsize=16)
def _list_visibility_calls(body: Node) -> list[tuple[Node, str, list[str]]]:
    """Return the node, the method name and the symbol arguments of each visibility call in a Ruby body."""
    calls = []
    for child in body.named_children:
        method = get_text(child) if child.type == "identifier" else get_field_text(child, "method")
        if re.match(r"(private|protected|public)(_class_method|_constant)?$", method):
            arguments = child.child_by_field_name("arguments")
            names = [get_text(argument).strip(":\"'") for argument in arguments.named_children] if arguments else []
            calls.append((child, method, names))
    return calls


def _get_child_text(node: Node, child_type: str) -> str:
    return get_text(find_child(node, child_type))
