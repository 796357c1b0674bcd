"""Turns each call to the corpus in an example into a function, whose inputs are a backward slice of the example."""

import ast
import builtins
import copy
import keyword
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count

from ...corpus.symbols.parser import Symbol
from ...environments.code_extraction import collect_names, iter_defined_names, iter_global_names
from .candidate import Candidate, Case
from .examples import Example
from .library import Binding, Library, get_dotted_name, is_private_name, iter_bindings
from .probes import CONVERTER_PATTERN

MAX_SETUP_STATEMENTS = 12
MAX_SETUP_CHARS = 800
MAX_API_CALLS = 4
MAX_CACHED_NODES = 4096


class Scope:
    """The imports and statements that precede a point in an example."""

    def __init__(self, library: Library, path: str) -> None:
        self.library, self._path = library, path
        self._statements: list[ast.stmt] = []
        self._library_variables: set[str] = set()
        self._variables: set[str] = set()
        self._aliases: dict[str, ast.expr] = {}
        self.bindings: dict[str, Binding] = {}

    def add_statement(self, statement: ast.stmt, is_query: bool = False) -> None:
        for name, binding in iter_bindings(statement):
            self.bindings[name] = binding
            self._variables.discard(name)
        if is_query or isinstance(statement, ast.Import | ast.ImportFrom | ast.Assert):
            return
        self.resolve_names(statement)
        defined_names = _get_assigned_names(statement)
        is_library_value = self.uses_library(statement)
        self._library_variables = self._library_variables - defined_names | (
            defined_names if is_library_value else set()
        )
        self._variables |= defined_names
        for name in defined_names:
            self.bindings.pop(name, None)
            self._aliases.pop(name, None)
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(str()) | ast.Name() | ast.Attribute() as value):
                self._aliases[name] = value
        self._statements.append(statement)

    def expand_aliases(self, statement: ast.stmt) -> ast.stmt:
        """Return `statement` with direct calls in place of calls through a variable or through `getattr`."""
        if self._aliases.keys().isdisjoint(_get_read_names(statement)):
            return statement
        return _AliasExpander(self._aliases).visit(copy.deepcopy(statement))

    def resolve_names(self, node: ast.AST) -> None:
        """Bind the names in `node` that the example uses without importing them."""
        for name in sorted(_get_read_names(node) - self._variables - self.bindings.keys()):
            if binding := self.library.find_binding(name, self._path):
                self.bindings[name] = binding

    def find_api(self, node: ast.AST) -> Symbol | None:
        """Return the definition in the corpus that `node` calls, if it is such a call."""
        if not isinstance(node, ast.Call):
            return None
        if dotted_name := get_dotted_name(node.func, self.bindings):
            return self.library.find_function(dotted_name)
        if isinstance(node.func, ast.Attribute) and self.uses_library(node.func.value):
            names = collect_names(node)
            statements = [statement for statement in self._statements if _get_assigned_names(statement) & names]
            words = {
                getattr(child, "attr", None) or getattr(child, "id", "") for s in statements for child in ast.walk(s)
            }
            return self.library.find_method(node.func.attr, words | names)
        return None

    def list_apis(self, node: ast.AST) -> list[Symbol]:
        """Return the definitions that `node` calls, in the order of evaluation."""
        apis = [api for child in ast.iter_child_nodes(node) for api in self.list_apis(child)]
        return [*apis, api] if (api := self.find_api(node)) else apis

    def list_imports(self, *nodes: ast.AST) -> list[str] | None:
        """Return the imports that `nodes` need, or None if one is private or belongs to the tests."""
        names = {name for node in nodes for name in _get_read_names(node)}
        bindings = [self.bindings[name] for name in sorted(names & self.bindings.keys())]
        if any(is_private_name(binding.target) or binding.target.startswith("pytest") for binding in bindings):
            return None
        return sorted({binding.statement for binding in bindings}, key=lambda line: (line.startswith("from"), line))

    def get_variables(self, node: ast.AST) -> set[str]:
        return _get_read_names(node) & self._variables

    def find_computation(self, name: str) -> ast.Call | None:
        """Return the value of the variable `name`, if it was computed from variables that have not changed since."""
        for index, statement in reversed(list(enumerate(self._statements))):
            if name in _get_changed_names(statement):
                match statement:
                    case ast.Assign([ast.Name()], ast.Call() as value):
                        changed_names = {
                            name for later in self._statements[index:] for name in _get_changed_names(later)
                        }
                        inputs = self.get_variables(value)
                        is_derived = inputs & self._library_variables and inputs.isdisjoint(changed_names)
                        return value if is_derived else None
                return None
        return None

    def build_case(self, arguments: Sequence[ast.expr | ast.keyword]) -> Case | None:
        """Return `arguments` with the statements that they depend on, or None if a name is undefined."""
        required_names = {name for argument in arguments for name in _get_read_names(argument)}
        statements: list[ast.stmt] = []
        for statement in reversed(self._statements):
            changed_names = _get_changed_names(statement) & required_names & self._variables
            if changed_names and (_get_assigned_names(statement) or not self._get_undefined_names(statement)):
                required_names = required_names - _get_assigned_names(statement) | _get_read_names(statement)
                statements.insert(0, statement)
        imports = self.list_imports(*statements, *arguments)
        if imports is None or required_names - self.bindings.keys() - vars(builtins).keys():
            return None
        case = Case("\n".join([*imports, *map(ast.unparse, statements)]), ", ".join(map(ast.unparse, arguments)))
        return case if len(statements) <= MAX_SETUP_STATEMENTS and sum(map(len, case)) <= MAX_SETUP_CHARS else None

    def _get_undefined_names(self, node: ast.AST) -> set[str]:
        return _get_read_names(node) - self._variables - self.bindings.keys() - vars(builtins).keys()

    def uses_library(self, node: ast.AST) -> bool:
        names = _get_read_names(node)
        targets = (self.bindings[name].target for name in names & self.bindings.keys())
        return bool(names & self._library_variables) or any(map(self.library.is_library_name, targets))


def iter_candidates(example: Example, library: Library) -> Iterator[Candidate]:
    scope = Scope(library, example.source.path)
    for statement in example.context:
        scope.add_statement(statement)
    for original_statement in example.statements:
        statement = scope.expand_aliases(original_statement)
        if isinstance(statement, ast.Expr | ast.Assign | ast.Assert):
            scope.resolve_names(statement)
            for call in ast.walk(statement):
                if isinstance(call, ast.Call) and scope.find_api(call):
                    builders = (_FunctionBuilder(scope, inlines_steps) for inlines_steps in (False, True))
                    yield from filter(None, (builder.build_candidate(call, example) for builder in builders))
        scope.add_statement(statement, original_statement in example.queries)


class _AliasExpander(ast.NodeTransformer):
    def __init__(self, aliases: dict[str, ast.expr]) -> None:
        self._aliases = aliases

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("getattr"), [owner, ast.Name(name)]):
                match self._aliases.get(name):
                    case ast.Constant(str(attribute)) if attribute.isidentifier():
                        return ast.Attribute(owner, attribute, ast.Load())
            case ast.Call(ast.Name(name)) if isinstance(self._aliases.get(name), ast.Name | ast.Attribute):
                node.func = self._aliases[name]
        return node


class _FunctionBuilder:
    """Replaces the data in a call by parameters. With `inlines_steps`, the steps that computed it join the body."""

    def __init__(self, scope: Scope, inlines_steps: bool) -> None:
        self._scope, self._inlines_steps = scope, inlines_steps
        self._arguments: dict[str, ast.expr] = {}
        self._local_names: dict[str, str] = {}
        self._lines: list[str] = []
        self._imported_nodes: list[ast.AST] = []
        self._apis: list[Symbol] = []

    def build_candidate(self, call: ast.Call, example: Example) -> Candidate | None:
        api = self._scope.find_api(call)
        # Such a call forwards a test's parameters, and shows nothing about the signature.
        is_unpacking = any(isinstance(node, ast.Starred) for node in call.args) or any(not k.arg for k in call.keywords)
        if api is None or (is_unpacking and not self._scope.library.parse_parameters(api).vararg):
            return None
        self._lines.append(f"return {ast.unparse(self._rewrite_call(call))}")
        imports, case = (
            self._scope.list_imports(*self._imported_nodes),
            self._scope.build_case([*self._arguments.values()]),
        )
        if (
            imports is None
            or case is None
            or len(self._apis) > MAX_API_CALLS
            or (self._inlines_steps and not self._lines[1:])
        ):
            return None
        # A test exports a result in order to compare it. That step is not a part of what the code is for.
        if len(self._apis) > 1 and re.fullmatch(CONVERTER_PATTERN, self._apis[-1].name):
            return None
        parameters, body = ", ".join(self._arguments), "\n".join(self._lines)
        return Candidate(example.kind, example.source, tuple(self._apis), tuple(imports), parameters, body, (case,))

    def _rewrite_call(self, call: ast.Call) -> ast.expr:
        api, function = self._scope.find_api(call), call.func
        assert api is not None
        if isinstance(function, ast.Attribute) and not get_dotted_name(function, self._scope.bindings):
            function = ast.Attribute(self._rewrite_value(function.value, api.owner.lower()), function.attr)
        else:
            self._imported_nodes.append(function)
        parameters = self._scope.library.parse_parameters(api)
        names = [parameter.arg for parameter in (*parameters.posonlyargs, *parameters.args)]
        variadic_name = parameters.vararg.arg.removesuffix("s") if parameters.vararg else "value"
        arguments = [
            self._rewrite_value(value, names[index] if index < len(names) else variadic_name)
            for index, value in enumerate(call.args)
        ]
        keywords = [
            item
            if isinstance(item.value, ast.Constant)
            else ast.keyword(item.arg, self._rewrite_value(item.value, item.arg))
            for item in call.keywords
        ]
        self._apis.append(api)
        return ast.Call(function, arguments, keywords)

    def _rewrite_value(self, node: ast.expr, name: str | None) -> ast.expr:
        """Return the expression that stands for `node` in the body. A new parameter is named after `name`."""
        scope = self._scope
        if isinstance(node, ast.Starred):
            return ast.Starred(self._rewrite_value(node.value, name))
        if isinstance(node, ast.Name) and node.id in scope.get_variables(node):
            if node.id not in self._local_names:
                value = scope.find_computation(node.id) if self._inlines_steps else None
                if value and scope.find_api(value):
                    expression = ast.unparse(self._rewrite_call(value))
                    self._local_names[node.id] = self._create_name(node.id)
                    self._lines.append(f"{self._local_names[node.id]} = {expression}")
                else:
                    self._local_names[node.id] = self._add_parameter(name or node.id, node)
            return ast.Name(self._local_names[node.id])
        if isinstance(node, ast.Call) and scope.find_api(node) and self._takes_library_value(node):
            return self._rewrite_call(node)
        return ast.Name(self._add_parameter(name or "options", node))

    def _takes_library_value(self, call: ast.Call) -> bool:
        """Return whether `call` computes on the library's objects. Otherwise it constructs an input."""
        operands = [*call.args[:1], *([call.func.value] if isinstance(call.func, ast.Attribute) else [])]
        values = (node for node in operands if not get_dotted_name(node, self._scope.bindings))
        return any(map(self._scope.uses_library, values))

    def _add_parameter(self, name: str, argument: ast.expr) -> str:
        self._arguments[name := self._create_name(name)] = copy.deepcopy(argument)
        return name

    def _create_name(self, name: str) -> str:
        name = name.strip("*_").rpartition(".")[2] or "value"
        used_names = {*self._arguments, *self._local_names.values(), *self._scope.bindings, *keyword.kwlist}
        return next(option for option in _iter_name_options(name) if option not in used_names)


def _iter_name_options(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{number}" for number in count(2))


@lru_cache(MAX_CACHED_NODES)
def _get_read_names(node: ast.AST) -> set[str]:
    """Return the names that `node` reads from the enclosing scope."""
    if isinstance(node, ast.Assign):
        targets = (target for target in node.targets if isinstance(target, ast.Subscript | ast.Attribute))
        return set(iter_global_names([node.value, *targets]))
    return set(iter_global_names([node])) | (collect_names(node.target) if isinstance(node, ast.AugAssign) else set())


@lru_cache(MAX_CACHED_NODES)
def _get_assigned_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    nodes = (node for target in targets for node in ast.walk(target))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


@lru_cache(MAX_CACHED_NODES)
def _get_changed_names(statement: ast.stmt) -> set[str]:
    """Return the names that `statement` assigns, or whose objects it may mutate."""
    match statement:
        case ast.Expr(ast.Call(function, arguments)):
            is_check = any(word in ast.unparse(function).lower() for word in ("assert", "print"))
            return set() if is_check else collect_names(function, *arguments[:1])
        case ast.For() | ast.While() | ast.If():
            return {name for child in statement.body for name in _get_changed_names(child)}
        case ast.Delete(targets):
            return collect_names(*targets)
    return set(iter_defined_names([statement]))
