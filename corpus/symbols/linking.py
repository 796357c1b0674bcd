"""Links the declarations of C and C++ functions to their definitions, so that each function is one symbol."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from .parser import Symbol
from .syntax.c_family import HEADER_SUFFIXES


def link_declarations(symbols: Sequence[Symbol]) -> None:
    """Set `declaration` and `definition` on the matching `symbols`, and `is_ambiguous` on overloads."""
    symbols = [s for s in symbols if s.kind in ("function", "variable") and not s.is_local]
    declared_names = defaultdict(set)
    for symbol in symbols:
        if symbol.is_declaration:
            declared_names[symbol.name].add(symbol.full_name)
    file_local_names = {(symbol.path, symbol.full_name) for symbol in symbols if symbol.is_file_local}
    groups = defaultdict(list)
    for symbol in symbols:
        name = symbol.full_name
        if symbol.owner and symbol.parent is None and name not in declared_names[symbol.name]:
            # After `using namespace`, a qualified definition omits the outer namespaces.
            matches = [other for other in declared_names[symbol.name] if other.endswith(f".{name}")]
            name = matches[0] if len(matches) == 1 else name
        groups[symbol.kind, name, symbol.path if (symbol.path, name) in file_local_names else ""].append(symbol)
    for group in groups.values():
        declarations = [symbol for symbol in group if symbol.is_declaration]
        if len({symbol.parameter_types for symbol in group}) > 1:
            for symbol in group:
                symbol.is_ambiguous = True
        for definition in group if declarations else ():
            matches = [symbol for symbol in declarations if symbol.parameter_types == definition.parameter_types]
            if matches and not definition.is_declaration:
                _merge_declarations(definition, matches)


def _merge_declarations(definition: Symbol, declarations: Sequence[Symbol]) -> None:
    stem = PurePosixPath(definition.path).stem
    declaration = max(
        declarations, key=lambda s: (s.path.endswith(HEADER_SUFFIXES), PurePosixPath(s.path).stem == stem, bool(s.doc))
    )
    for symbol in declarations:
        symbol.definition = definition
    definition.declaration = declaration
    definition.namespace, definition.owner = declaration.namespace, declaration.owner
    definition.is_declared_public, definition.is_private = declaration.is_declared_public, declaration.is_private
    definition.is_file_local, definition.is_override = declaration.is_file_local, declaration.is_override
    if declaration.doc:
        definition.doc, definition.has_shared_doc = declaration.doc, declaration.has_shared_doc
    if list(declaration.parameters) == list(definition.parameters):
        definition.parameters |= {name: default for name, default in declaration.parameters.items() if default}
