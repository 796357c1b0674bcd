"""A function that uses the corpus, with inputs for it, before it is verified."""

import ast
import textwrap
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from ...core.hashing import compute_hash
from ...corpus.symbols.parser import Symbol
from ...environments.task import Span


class Case(NamedTuple):
    setup: str
    """The imports and statements that the arguments need."""
    arguments: str


@dataclass(frozen=True)
class Candidate:
    kind: str
    """doctest, documentation, test, signature or snippet."""
    source: Span
    apis: tuple[Symbol, ...]
    """The definitions that `body` calls, in the order of evaluation."""
    imports: tuple[str, ...]
    parameters: str
    body: str
    cases: tuple[Case, ...]
    name: str = "solve"
    docstring: str = ""
    return_annotation: str = ""

    @cached_property
    def key(self) -> str:
        """A hash of `body` that does not depend on the names of its variables, or on how it imports a function."""
        function = self.parse_function()
        nodes = list(ast.walk(function))
        names = [node.arg for node in nodes if isinstance(node, ast.arg)]
        names += [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        normalizer = _NameNormalizer(list(dict.fromkeys(names)), {api.name for api in self.apis})
        return compute_hash([ast.unparse(normalizer.visit(node)) for node in function.body])

    def parse_function(self) -> ast.FunctionDef:
        function = ast.parse(self.format_function()).body[0]
        assert isinstance(function, ast.FunctionDef)
        return function

    def format_signature(self) -> str:
        return f"def {self.name}({self.parameters}){self.return_annotation and ' -> '}{self.return_annotation}:"

    def format_function(self, body: str | None = None) -> str:
        return f"{self.format_signature()}\n{textwrap.indent(body or self.body, '    ')}"

    def format_solution(self, body: str | None = None) -> str:
        """Return the imports and the function, with `body` in place of its own if that is given."""
        return "\n".join([*self.imports, "", self.format_function(body)])

    def format_call(self, case: Case) -> str:
        return f"{self.name}({case.arguments})"

    def format_script(self, case: Case, body: str | None = None, is_iterator: bool = False) -> str:
        """Return a script that defines the function and prints its result for `case`."""
        lines = [line for line in case.setup.split("\n") if line and line not in self.imports]
        imports = list(takewhile(lambda line: line.startswith(("import ", "from ")), lines))
        call = f"list({self.format_call(case)})" if is_iterator else self.format_call(case)
        return "\n".join([*imports, self.format_solution(body), "", *lines[len(imports) :], f"print({call})"]).strip()


class _NameNormalizer(ast.NodeTransformer):
    def __init__(self, local_names: list[str], api_names: set[str]) -> None:
        self._local_names, self._api_names = local_names, api_names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(f"_{self._local_names.index(node.id)}") if node.id in self._local_names else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_global = isinstance(node.value, ast.Name) and node.value.id not in self._local_names
        return ast.Name(node.attr) if is_global and node.attr in self._api_names else self.generic_visit(node)
