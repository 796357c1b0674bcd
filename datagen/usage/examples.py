"""Reads the code that already uses the corpus: doctests, code blocks in documentation, and tests."""

import ast
import doctest
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from ...corpus.documents import Corpus, Document
from ...corpus.symbols.code_checks import extract_code_blocks
from ...environments.code_extraction import parse_code
from ...environments.task import Span

MAX_PARAMETER_SETS = 3
MAX_FUNCTIONS_PER_TEST = 100
_RST_BLOCK = re.compile(
    r"^( *)(?:\.\. +(?:code(?:-block)?|sourcecode):: *(?:python3?|py)|\.\. +testcode::|(?!\.\.)\S.*::)\n"
    r"((?:\n|\1 +\S.*\n)+)",
    re.MULTILINE,
)
_RST_OPTION = re.compile(r"^ *:[\w-]+:.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    kind: str
    """doctest, documentation or test."""
    source: Span
    statements: list[ast.stmt]
    context: tuple[ast.stmt, ...] = ()
    """Statements that run first, and are not examples themselves."""
    queries: frozenset[ast.stmt] = frozenset()
    """The statements that display a value. They are assumed to have no side effect."""


def iter_examples(corpus: Corpus) -> Iterator[Example]:
    for document in corpus.documents.values():
        if document.path.endswith(".py") and (module := parse_code(document.text)):
            if document.role == "tests":
                yield from _iter_tests(document, module)
            else:
                yield from _iter_docstring_examples(document, module)
        elif document.path.endswith((".md", ".mdx", ".rst", ".txt")):
            source = Span(path=document.path, start_line=1, end_line=len(document.lines))
            yield from _iter_text_examples(document.text, source)


def _iter_docstring_examples(document: Document, module: ast.Module) -> Iterator[Example]:
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (docstring := ast.get_docstring(node)):
            yield from _iter_text_examples(docstring, _get_span(document, node.body[0]))


def _iter_text_examples(text: str, source: Span) -> Iterator[Example]:
    """Yield the doctests of `text` as one example and its code blocks as another, since each continues the last."""
    statements, queries = [], set()
    for chunk in re.split(r"\n\s*\n", text) if ">>>" in text else ():
        try:
            doctests = doctest.DocTestParser().get_examples(chunk)
        except ValueError:
            continue
        for item in doctests:
            if not item.exc_msg and (tree := parse_code(item.source)):
                statements += tree.body
                queries.update(tree.body if item.want else ())
    if statements:
        yield Example("doctest", source, statements, queries=frozenset(queries))
    blocks = [code for language, code in extract_code_blocks(text) if language in ("", "python")]
    blocks += [textwrap.dedent(_RST_OPTION.sub("", match[2])) for match in _RST_BLOCK.finditer(f"{text}\n")]
    if statements := [node for tree in map(parse_code, blocks) if tree for node in tree.body]:
        yield Example("documentation", source, statements)


def _iter_tests(document: Document, module: ast.Module) -> Iterator[Example]:
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    context = [node for node in module.body if isinstance(node, ast.Import | ast.ImportFrom | ast.Assign)]
    context += [function for function in functions if not function.name.startswith("test")]
    fixtures = {function.name: function for function in functions if "fixture" in _format_decorators(function)}
    functions += [
        member
        for node in module.body
        if isinstance(node, ast.ClassDef)
        for member in node.body
        if isinstance(member, ast.FunctionDef)
    ]
    for function in functions:
        if function.name.startswith("test"):
            used_fixtures = (fixtures[argument.arg] for argument in function.args.args if argument.arg in fixtures)
            fixture_statements = [node for fixture in used_fixtures for node in _inline_fixture(fixture)]
            for assignments in _iter_parameter_sets(function):
                test_context = *context, *fixture_statements, *assignments
                yield Example("test", _get_span(document, function), _flatten_blocks(function.body), test_context)


def _flatten_blocks(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Replace a loop over a literal by its first iteration, and a `with` by its body unless that must raise."""
    flattened = []
    for statement in statements:
        match statement:
            case ast.For(target, ast.List([first, *_]) | ast.Tuple([first, *_]), body):
                flattened += [ast.Assign([target], first, lineno=0), *_flatten_blocks(body)]
            case ast.With([ast.withitem(manager, None)], body) if "raises" not in ast.unparse(manager).lower():
                flattened += _flatten_blocks(body)
            case _:
                flattened.append(statement)
    return flattened


def _inline_fixture(fixture: ast.FunctionDef) -> list[ast.stmt]:
    *statements, last = fixture.body
    return [*statements, _assign_value(fixture.name, last.value)] if isinstance(last, ast.Return) and last.value else []


def _iter_parameter_sets(function: ast.FunctionDef) -> Iterator[list[ast.stmt]]:
    """Yield the assignments of the first combinations of the literal lists in `pytest.mark.parametrize`.

    A parameter that selects the function to call takes all of its values.
    """
    options, function_options, called_names = [], [], set()
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Name("getattr"), [_, ast.Name(name)]) | ast.Call(ast.Name(name)):
                called_names.add(name)
    for decorator in function.decorator_list:
        match decorator:
            case ast.Call(ast.Attribute(attr="parametrize"), [names_node, ast.List(rows) | ast.Tuple(rows), *_]):
                names = re.findall(r"\w+", ast.unparse(names_node))
                selects_function = not called_names.isdisjoint(names)
                (function_options if selects_function else options).append([_assign_row(names, row) for row in rows])
    function_sets = islice(product(*function_options), MAX_FUNCTIONS_PER_TEST)
    for combination in (a + b for a in function_sets for b in islice(product(*options), MAX_PARAMETER_SETS)):
        yield [assignment for assignments in combination for assignment in assignments]


def _assign_row(names: list[str], row: ast.expr) -> list[ast.stmt]:
    if isinstance(row, ast.Call) and ast.unparse(row.func) == "pytest.param":
        values = row.args
    else:
        values = row.elts if len(names) > 1 and isinstance(row, ast.Tuple | ast.List) else [row]
    return list(map(_assign_value, names, values)) if len(names) == len(values) else []


def _assign_value(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def _format_decorators(function: ast.FunctionDef) -> str:
    return " ".join(map(ast.unparse, function.decorator_list))


def _get_span(document: Document, node: ast.stmt) -> Span:
    return Span(path=document.path, start_line=node.lineno, end_line=node.end_lineno or node.lineno)
