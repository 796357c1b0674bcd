"""Injects faults into Python functions, and reports the tests that then fail in the sandbox."""

import ast
import random
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from textwrap import dedent
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from ...corpus.history import get_functions
from ...corpus.secrets.masking import mask_secrets
from ...corpus.source_files import find_source_paths
from ...corpus.symbols.index import SymbolIndex
from ...corpus.symbols.parser import Symbol
from ...environments.sandbox import Sandbox, get_worker_count
from ...environments.sandbox_mounts import get_corpus_directory
from ...environments.task import Task
from ..templates import PROMPTS
from .faults import MAX_FRAME_COUNT, create_fault_task

FAILING_TEST_KIND = "failing test"
MAX_ERROR_CHARS = 200


class Mutant(NamedTuple):
    function: Symbol
    line: int
    text: str
    """The whole file, with the fault on `line`."""
    test_path: str


class _Failure(BaseModel):
    test: str
    error: str
    frames: list[tuple[str, int, str]]
    """The file, line and function of each frame."""


class _TestReport(BaseModel):
    passed: list[str] = []
    failures: list[_Failure] = []


def build_failing_test_tasks(
    index: SymbolIndex, sandbox: Sandbox, mutant_count: int, seed: int, filter_counts: Counter[str]
) -> list[Task]:
    """Run up to `mutant_count` mutants, and return a task for each that fails a test which otherwise passes."""
    mutants = sample_mutants(index, mutant_count, seed)
    root = f"{get_corpus_directory(index.corpus)}/"

    def run_tests(arguments: list[str], replaced_files: dict[str, str]) -> _TestReport:
        script = PROMPTS.render_template("history_pytest", root=repr(root), arguments=repr(arguments))
        result = sandbox.run_script(script, replaced_files=replaced_files)
        with suppress(ValidationError):
            return _TestReport.model_validate_json(result.stdout.rstrip().rpartition("\n")[2])
        return _TestReport()

    def run_mutant(mutant: Mutant) -> Task | str:
        """Return the task, or the reason why there is none."""
        if not (passing_tests := baselines[mutant.test_path].passed):
            return "mutant with no passing test, or no pytest in sandbox.python"
        failed_before = [f"--deselect={failure.test}" for failure in baselines[mutant.test_path].failures]
        report = run_tests(["-x", *failed_before, mutant.test_path], {mutant.function.path: mutant.text})
        failure = next((failure for failure in report.failures if failure.test in passing_tests), None)
        if failure is None:
            return "mutant that no test detects"
        return create_fault_task(FAILING_TEST_KIND, _format_report(index, root, mutant, failure), mutant.function)

    with ThreadPoolExecutor(get_worker_count()) as pool:
        test_paths = sorted({mutant.test_path for mutant in mutants})
        baselines = dict(zip(test_paths, pool.map(lambda path: run_tests([path], {}), test_paths), strict=True))
        results = list(pool.map(run_mutant, mutants))
    filter_counts.update(result for result in results if isinstance(result, str))
    return [result for result in results if isinstance(result, Task)]


def sample_mutants(index: SymbolIndex, count: int, seed: int) -> list[Mutant]:
    """Return one mutant for each of up to `count` functions whose name or class a test module mentions."""
    rng, documents, mutants = random.Random(seed), index.corpus.documents, []
    paths = (path for path in find_source_paths(index.corpus) if path.endswith(".py"))
    functions = list(chain.from_iterable(get_functions(index, path) for path in paths))
    for function in rng.sample(functions, len(functions)):
        if len(mutants) == count:
            break
        names = (name for name in (function.name, function.owner) if len(index.by_name.get(name, ())) == 1)
        mentioning_paths = (path for name in names for path in index.mentions.get(name, ()))
        test_path = next((p for p in mentioning_paths if re.search(r"(^|/)(test_\w*|tests|\w+_test)\.py$", p)), None)
        lines = documents[function.path].lines
        if test_path and (mutations := list(_iter_mutations(function, lines))):
            line_number, line = rng.choice(mutations)
            text = "\n".join([*lines[: line_number - 1], line, *lines[line_number:], ""])
            mutants.append(Mutant(function, line_number, text, test_path))
    return mutants


def _iter_mutations(function: Symbol, lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield line numbers, each with a replacement that negates a condition or discards a result."""
    try:
        tree = ast.parse(dedent("\n".join(lines[function.start_line - 1 : function.end_line])))
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        expression = node.test if isinstance(node, ast.If) else node.value if isinstance(node, ast.Return) else None
        if expression is None or expression.lineno != expression.end_lineno:
            continue
        line_number = function.start_line + expression.lineno - 1
        line = lines[line_number - 1].encode()
        indent = len(lines[function.start_line - 1]) - len(lines[function.start_line - 1].lstrip())
        start, end = indent + expression.col_offset, indent + (expression.end_col_offset or 0)
        replacement = b"not (%s)" % line[start:end] if isinstance(node, ast.If) else b"None"
        if replacement != line[start:end]:
            yield line_number, (line[:start] + replacement + line[end:]).decode()


def _format_report(index: SymbolIndex, root: str, mutant: Mutant, failure: _Failure) -> str:
    """Return a title and a traceback. Its source lines are those of the corpus, so they do not show the fault."""
    error = mask_secrets(failure.error).partition("\n")[0].replace(root, "")
    error = re.sub(r" at 0x[0-9a-f]+", "", error)[:MAX_ERROR_CHARS]
    frames = []
    for file, line_number, name in failure.frames:
        document = index.corpus.documents.get(file.removeprefix(root))
        if document and 0 < line_number <= len(document.lines):
            source_line = document.lines[line_number - 1].strip()
            frames.append(f'  File "{document.path}", line {line_number}, in {name}\n    {source_line}')
    test_name = failure.test.rpartition("::")[2].partition("[")[0]
    header = [f"{test_name} fails with {error}", f"In {mutant.test_path}:", "Traceback (most recent call last):"]
    return "\n".join([*header, *frames[-MAX_FRAME_COUNT:], error])
