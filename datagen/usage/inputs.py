"""Reuses the inputs of verified examples for functions that have no example, or whose own inputs are invalid."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...corpus.symbols.parser import Symbol
from ...environments.code_extraction import collect_names
from ...environments.task import Span
from .candidate import Candidate, Case
from .library import Library, iter_bindings
from .verification import UsageTask, vary_case

MAX_VALUE_CHARS = 100
MAX_VALUES_PER_TYPE = 6


class _Value(NamedTuple):
    imports: tuple[str, ...]
    expression: str


class InputPool:
    def __init__(self, items: Sequence[UsageTask], library: Library) -> None:
        self._library = library
        values_by_type: dict[str, list[_Value]] = defaultdict(list)
        self._types_by_parameter: dict[str, Counter[str]] = defaultdict(Counter)
        for _, candidate, observation in items:
            names = [parameter.arg for parameter in candidate.parse_function().args.args]
            values = _inline_arguments(observation.case)
            for name, annotation, value in zip(names, observation.annotations, values, strict=False):
                if (type_name := annotation.rpartition(".")[2]) and len(value.expression) <= MAX_VALUE_CHARS:
                    values_by_type[type_name].append(value)
                    self._types_by_parameter[name][type_name] += 1
        self._values = {type_name: _select_varied_values(values) for type_name, values in values_by_type.items()}
        self._main_type = max(values_by_type, key=lambda type_name: len(values_by_type[type_name]), default="")

    def build_candidate(self, symbol: Symbol) -> Candidate | None:
        """Return a function that passes the required arguments of `symbol`, if the pool has values of their types."""
        module = self._library.find_public_module(symbol.parent or symbol)
        if module is None or symbol.kind != "function" or any("property" in name for name in symbol.decorators):
            return None
        positional, keywords = _list_required_parameters(self._library.parse_parameters(symbol))
        arguments = [item.arg for item in positional] + [f"{item.arg}={item.arg}" for item in keywords]
        parameters = [*([ast.arg("instance", ast.Name(symbol.owner))] if symbol.owner else []), *positional, *keywords]
        alias, statement = self._library.get_module_import(module)
        if not (cases := self._build_cases(list(map(self._infer_type, parameters)))):
            return None
        return Candidate(
            "signature",
            Span(path=symbol.path, start_line=symbol.start_line, end_line=symbol.end_line),
            (symbol,),
            () if symbol.owner else (statement,),
            ", ".join(parameter.arg for parameter in parameters),
            f"return {'instance' if symbol.owner else alias}.{symbol.name}({', '.join(arguments)})",
            cases,
        )

    def build_cases(self, candidate: Candidate) -> tuple[Case, ...]:
        """Return cases for `candidate`. Its first parameter gets the type that the examples use most."""
        parameters = _list_required_parameters(candidate.parse_function().args)[0]
        return self._build_cases([self._main_type, *map(self._infer_type, parameters[1:])] if parameters else [])

    def _infer_type(self, parameter: ast.arg) -> str:
        if parameter.annotation:
            # Only the members of a union count, and not the arguments of a generic type.
            words = re.findall(r"\w+", re.sub(r"\[.*\]", "", ast.unparse(parameter.annotation)))
            return next((word for word in words if word in self._values), "")
        type_counts = self._types_by_parameter.get(parameter.arg)
        return type_counts.most_common(1)[0][0] if type_counts else self._main_type

    def _build_cases(self, type_names: Sequence[str]) -> tuple[Case, ...]:
        if not type_names or not all(type_names):
            return ()
        cases = []
        for index in range(MAX_VALUES_PER_TYPE):
            values: list[_Value] = []
            for type_name in type_names:
                value = self._values[type_name][index % len(self._values[type_name])]
                # Two arguments of one type usually have to be compatible, so the second is a variation of the first.
                if value in values:
                    value = value._replace(expression=vary_case(Case("", value.expression))[0].arguments)
                values.append(value)
            imports = dict.fromkeys(statement for value in values for statement in value.imports)
            cases.append(Case("\n".join(imports), ", ".join(value.expression for value in values)))
        return tuple(dict.fromkeys(cases))


class _VariableInliner(ast.NodeTransformer):
    def __init__(self) -> None:
        self.values: dict[str, ast.expr] = {}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.values.get(node.id, node) if isinstance(node.ctx, ast.Load) else node


def _inline_arguments(case: Case) -> Iterator[_Value]:
    """Yield each argument of `case` as one expression, unless its setup has more than imports and assignments."""
    inliner, imports = _VariableInliner(), {}
    for statement in ast.parse(case.setup).body:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                inliner.values[name] = inliner.visit(value)
            case ast.Import() | ast.ImportFrom():
                imports |= {name: binding.statement for name, binding in iter_bindings(statement)}
            case _:
                return
    call = ast.parse(f"f({case.arguments})", mode="eval").body
    assert isinstance(call, ast.Call)
    for argument in map(inliner.visit, call.args):
        yield _Value(
            tuple(imports[name] for name in sorted(collect_names(argument) & imports.keys())), ast.unparse(argument)
        )


def _select_varied_values(values: Sequence[_Value]) -> list[_Value]:
    """Return one value of each of the most common shapes: the types of its literals and its nesting depth."""
    groups = defaultdict(list)
    for value in values:
        nodes = list(ast.walk(ast.parse(value.expression)))
        literal_types = frozenset(type(node.value) for node in nodes if isinstance(node, ast.Constant))
        groups[literal_types, "[[" in value.expression].append(value)

    def compute_literal_density(value: _Value) -> float:
        return len(set(re.findall(r"-?\b\d[\d.]*|'[^']*'|True|False", value.expression))) / len(value.expression)

    largest_groups = sorted(groups.values(), key=len, reverse=True)[:MAX_VALUES_PER_TYPE]
    return [max(group, key=compute_literal_density) for group in largest_groups]


def _list_required_parameters(arguments: ast.arguments) -> tuple[list[ast.arg], list[ast.arg]]:
    """Return the positional and the keyword-only parameters that have no default."""
    positional = [*arguments.posonlyargs, *arguments.args]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return positional[: len(positional) - len(arguments.defaults)], [item for item, default in keywords if not default]
