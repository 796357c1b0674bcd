"""The public Python API of a corpus, and the imports by which its users name it."""

import ast
import builtins
import copy
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from ...corpus.search.entries import CONSTRUCTOR_NAMES, extract_first_sentence
from ...corpus.symbols.index import SymbolIndex
from ...corpus.symbols.parser import Symbol
from ...environments.code_extraction import parse_code
from ...environments.sandbox_mounts import find_packages

_ALIASED_IMPORT = re.compile(r"^[ >]*import ([\w.]+) as ([a-zA-Z]\w*)", re.MULTILINE)
_NON_LIBRARY_NAMES = {"setup", "noxfile", "conftest", "docs", "doc", "examples", "scripts", "benchmarks", "tools"}


class Binding(NamedTuple):
    """One name that an import statement binds."""

    statement: str
    target: str
    """The dotted name of the object."""


class Library:
    def __init__(self, index: SymbolIndex) -> None:
        self.index = index
        self.find_binding = cache(self._find_binding)
        self.find_public_module = cache(self._find_public_module)
        self.parse_parameters = cache(self._parse_parameters)

    @cached_property
    def top_level_modules(self) -> list[str]:
        """The corpus's packages or, if it has none, the modules in its root or `src`."""
        corpus = self.index.corpus
        paths = (document.path.removeprefix("src/") for document in corpus.get_documents_by_role("code"))
        module_names = [path.removesuffix(".py") for path in paths if path.endswith(".py")]
        packages = [package for package in find_packages(corpus) if _NON_LIBRARY_NAMES.isdisjoint(package.parts[2:])]
        names = [package.name for package in packages] or module_names
        return [name for name in dict.fromkeys(names) if name.isidentifier() and name not in _NON_LIBRARY_NAMES]

    @cached_property
    def public_symbols(self) -> list[Symbol]:
        """The functions, classes and methods that a user can import, the most important first."""
        return [
            symbol
            for symbol in self.index.by_importance
            if symbol.kind in ("function", "class") and not symbol.is_private and not symbol.name.startswith("_")
            if self.find_public_module(symbol.parent or symbol)
        ]

    def is_library_name(self, dotted_name: str) -> bool:
        return dotted_name.partition(".")[0] in self.top_level_modules

    def _find_public_module(self, symbol: Symbol) -> str | None:
        """Return the shortest module without a private component that exports the top-level `symbol`."""
        for path in (*reversed(self.index.get_enclosing_packages(symbol.path)), symbol.path):
            module = self.index.modules[path]
            is_public = self.is_library_name(module) and not is_private_name(module) and path.endswith(".py")
            if is_public and self.index.resolve_name(symbol.name, path) is symbol:
                return module
        return None

    def find_function(self, dotted_name: str) -> Symbol | None:
        """Return the definition of the function or class that `dotted_name` denotes."""
        module, _, name = dotted_name.rpartition(".")
        if not self.is_library_name(module) or is_private_name(dotted_name):
            return None
        if (path := self.index.paths.get(module)) and (symbol := self.index.resolve_name(name, path)):
            return symbol
        # The export is dynamic, or `module` is a class.
        owner = "" if path else module.rpartition(".")[2]
        return next((symbol for symbol in self.index.by_name.get(name, []) if symbol.owner == owner), None)

    def find_method(self, name: str, context_names: set[str]) -> Symbol | None:
        """Return the public method `name`, preferably that of a class in `context_names`."""
        methods = [symbol for symbol in self.index.by_name.get(name, []) if symbol.owner and not symbol.is_private]
        methods = [method for method in methods if method.kind == "function" and not name.startswith("_")]

        def compute_rank(method: Symbol) -> tuple[bool, bool, bool]:
            is_exported = self.find_public_module(method.parent or method) is not None
            return method.owner in context_names, is_exported, bool(method.doc)

        return max(methods, key=compute_rank, default=None)

    def _find_binding(self, name: str, path: str) -> Binding | None:
        """Return the import that an example in the file at `path` assumes for `name`."""
        symbol = self.index.resolve_name(name, path) if path in self.index.files else None
        # A library's `sum` replaces the built-in only in a module that defines or imports it.
        if not symbol and name in vars(builtins):
            return None
        if not symbol and name in self._common_bindings:
            return self._common_bindings[name]
        if name in self.top_level_modules or (not symbol and name in sys.stdlib_module_names):
            return Binding(f"import {name}", name)
        symbol = symbol or next((other for other in self.index.by_name.get(name, []) if not other.owner), None)
        module = symbol and not symbol.is_private and self.find_public_module(symbol)
        return Binding(f"from {module} import {name}", f"{module}.{name}") if module else None

    def get_module_import(self, module: str) -> tuple[str, str]:
        """Return the name by which the corpus usually imports `module`, and that statement."""
        alias = next((name for name, binding in self._common_bindings.items() if binding.target == module), module)
        return alias, f"import {module}" if alias == module else f"import {module} as {alias}"

    def format_reference(self, symbol: Symbol) -> str:
        """Return one line with the importable name of `symbol`, its parameters and its summary."""
        module = self.find_public_module(symbol.parent or symbol)
        name = f"{self.get_module_import(module)[0]}.{symbol.local_name}" if module else symbol.local_name
        arguments = remove_annotations(self.parse_parameters(symbol))
        return f"{name}({ast.unparse(arguments)}): {extract_first_sentence(symbol.doc)}".removesuffix(": ")

    def _parse_parameters(self, symbol: Symbol) -> ast.arguments:
        """Return the parameters that a caller of `symbol` passes."""
        function = next((child for child in symbol.children if child.name in CONSTRUCTOR_NAMES), symbol)
        source = self.index.corpus.documents[function.path].get_excerpt(function.name_line, function.end_line)
        # A docstring may have unindented lines, so a method is nested in a block and not dedented.
        tree = parse_code(f"if 1:\n{source}" if source[:1].isspace() else source)
        node = next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None) if tree else None
        if node is None or function.kind != "function":
            return ast.arguments([], [], None, [], [], None, [])
        for parameters in (node.args.posonlyargs, node.args.args):
            parameters[:] = [parameter for parameter in parameters if parameter.arg not in ("self", "cls")]
        return node.args

    @cached_property
    def _common_bindings(self) -> dict[str, Binding]:
        """The most common meaning of each alias of a module, such as `np`."""
        documents = self.index.corpus.documents.values()
        counts = Counter(pair for document in documents for pair in _ALIASED_IMPORT.findall(document.text))
        bindings: dict[str, Binding] = {}
        for (module, alias), _ in counts.most_common():
            if not is_private_name(module):
                bindings.setdefault(alias, Binding(f"import {module} as {alias}", module))
        return bindings


def remove_annotations(arguments: ast.arguments) -> ast.arguments:
    arguments = copy.deepcopy(arguments)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return arguments


def is_private_name(dotted_name: str) -> bool:
    return any(part.startswith("_") or part in ("tests", "test") for part in dotted_name.split("."))


def iter_bindings(node: ast.stmt) -> Iterator[tuple[str, Binding]]:
    """Yield each name that `node` binds, if it is an absolute import."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            yield name, Binding(ast.unparse(ast.Import([alias])), alias.name if alias.asname else name)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        for alias in node.names:
            statement = ast.unparse(ast.ImportFrom(node.module, [alias], 0))
            yield alias.asname or alias.name, Binding(statement, f"{node.module}.{alias.name}")


def get_dotted_name(node: ast.expr, bindings: Mapping[str, Binding]) -> str | None:
    """Return the dotted name of `node`, if it is a chain of attributes on a name in `bindings`."""
    if isinstance(node, ast.Attribute):
        base = get_dotted_name(node.value, bindings)
        return base and f"{base}.{node.attr}"
    return bindings[node.id].target if isinstance(node, ast.Name) and node.id in bindings else None
