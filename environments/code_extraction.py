"""Turns a model's answer into a program, whatever its format: fenced or bare, a whole function or only its body."""

import ast
import re
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator

from ..corpus.symbols.code_checks import extract_code_blocks

MAX_TRIMMED_LINES = 200
_DEFINITION_TYPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_CODE_START = re.compile(r"^(?:import \w|from [\w.]+ import |(?:async )?def \w|class \w|@\w)", re.MULTILINE)
_FUTURE_IMPORT = re.compile(r"^from __future__ import [\w, ]+$", re.MULTILINE)


def extract_program(answer: str, tests: str, code_prefix: str = "") -> str | None:
    """Return the program to run against `tests`, including `code_prefix`, or None if `answer` has no valid Python.

    The last block that defines a name under test is the solution. Without one, the first block continues `code_prefix`.
    """
    stub = parse_stub(code_prefix)
    stub_definitions = [node for node in stub.body if isinstance(node, _DEFINITION_TYPES)]
    test_names = set(iter_global_names([parse_code(tests) or ast.Module([], [])]))
    target_names = {stub_definitions[-1].name} if stub_definitions else test_names
    blocks = [code for language, code in extract_code_blocks(answer) if language in ("", "python")]
    trees = [tree for tree in map(parse_code, blocks) if tree] or list(_parse_bare_code(answer))
    for index, tree in reversed(list(enumerate(trees))):
        if not target_names.isdisjoint(iter_defined_names(tree.body)):
            # An earlier block may have the imports or a helper.
            earlier_nodes = [node for earlier in trees[:index] for node in earlier.body if _is_declaration(node)]
            return join_code(*map(ast.unparse, (stub, *earlier_nodes, *_remove_examples(tree.body, test_names))))
    if stub_definitions:
        body, max_trimmed_lines = (blocks[0], 0) if blocks else (answer, MAX_TRIMMED_LINES)
        tree = _parse_continuation(code_prefix, body, max_trimmed_lines)
        return tree and join_code(*map(ast.unparse, _remove_examples(tree.body, test_names)))
    return ast.unparse(trees[0]) if trees else None


def parse_code(code: str) -> ast.Module | None:
    """Return the tree of `code` if it compiles. Unlike parsing alone, that rejects a `return` outside a function."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code, "<code>", "exec", dont_inherit=True)
            tree = ast.parse(code)
        ast.unparse(tree)  # Callers unparse the tree, which has a lower recursion limit than the parser.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree


def parse_stub(code_prefix: str) -> ast.Module:
    """Return `code_prefix` as a module, with an empty body if it ends in a signature. Prose gives an empty module."""
    return parse_code(code_prefix) or parse_code(f"{code_prefix.rstrip()} pass") or ast.Module([], [])


def join_code(*parts: str) -> str:
    """Concatenate `parts`, with their `__future__` imports first."""
    code = "\n".join(filter(None, parts))
    return "\n".join([*dict.fromkeys(_FUTURE_IMPORT.findall(code)), _FUTURE_IMPORT.sub("", code)])


def collect_names(*trees: ast.AST) -> set[str]:
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _parse_bare_code(answer: str) -> Iterator[ast.Module]:
    """Yield the code in `answer`, without the prose before and after it."""
    code = textwrap.dedent(answer).strip().strip("`")
    start = _CODE_START.search(code)
    if tree := parse_code(code) or (start and _parse_longest_prefix([code[start.start() :]], 1, MAX_TRIMMED_LINES)):
        yield tree


def _parse_continuation(code_prefix: str, body: str, max_trimmed_lines: int) -> ast.Module | None:
    """Parse `code_prefix` followed by `body`, which may have lost the indentation of all lines or of its first."""
    header, body = code_prefix.rstrip(), body.strip("\n").rstrip()
    last_line = header.rpartition("\n")[2]
    indent = last_line[: len(last_line) - len(last_line.lstrip())] + "    " * last_line.endswith(":")
    variants = textwrap.indent(textwrap.dedent(body), indent), body, indent + body
    texts = [f"{header}\n{variant}" for variant in variants]
    return _parse_longest_prefix(texts, header.count("\n") + 2, max_trimmed_lines) if body else None


def _parse_longest_prefix(variants: list[str], min_line_count: int, max_trimmed_lines: int) -> ast.Module | None:
    """Return the tree of the first of `variants` that compiles, after removing the fewest trailing lines."""
    line_lists = [variant.split("\n") for variant in variants]
    line_count = len(line_lists[0])
    for end in range(line_count, max(min_line_count, line_count - max_trimmed_lines) - 1, -1):
        for lines in line_lists:
            if tree := parse_code("\n".join(lines[:end])):
                return tree
    return None


def _remove_examples(nodes: list[ast.stmt], test_names: Collection[str]) -> list[ast.stmt]:
    """Remove the statements after the last definition that neither the definitions nor the tests depend on."""
    end = max((index + 1 for index, node in enumerate(nodes) if isinstance(node, _DEFINITION_TYPES)), default=0)
    if not end:
        return nodes
    required_names = {*test_names, *iter_global_names(nodes[:end])}
    kept_nodes = []
    for node in reversed(nodes[end:]):
        if _is_declaration(node) or not required_names.isdisjoint(iter_defined_names([node])):
            required_names |= collect_names(node)
            kept_nodes.append(node)
    return [*nodes[:end], *reversed(kept_nodes)]


def iter_global_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that each of `nodes` reads and does not bind itself."""
    for node in nodes:
        bound_names = {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
        names = [child for child in ast.walk(node) if isinstance(child, ast.Name)]
        bound_names |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        yield from {name.id for name in names} - bound_names
        yield from (name for child in ast.walk(node) if isinstance(child, ast.Global) for name in child.names)


def iter_defined_names(nodes: Iterable[ast.stmt]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, _DEFINITION_TYPES):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from collect_names(*node.targets)
        elif isinstance(node, ast.AnnAssign | ast.AugAssign):
            yield from collect_names(node.target)


def _is_declaration(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom | _DEFINITION_TYPES)
