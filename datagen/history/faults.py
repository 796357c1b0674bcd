"""Writes the tracebacks that faults would cause, from raise statements and call chains. No code is run."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ...core.hashing import compute_hash
from ...corpus.history import get_functions
from ...corpus.source_files import find_source_paths
from ...corpus.symbols.index import SymbolIndex
from ...corpus.symbols.parser import Symbol
from ...environments.task import Task

TRACEBACK_KIND = "traceback"
MAX_FRAME_COUNT = 4
MIN_MESSAGE_WORD_COUNT = 3
_RAISE = re.compile(
    r"""\b(?:raise|throw new) ([\w.]+)\(\s*(?:\w+\(\s*)?((?:f?(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')\s*)+)"""
)
_STRING = re.compile(r"""("|')((?:\\.|(?!\1).)*)\1""")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[sdrf]")


class Frame(NamedTuple):
    function: Symbol
    line: int


def build_traceback_tasks(index: SymbolIndex, seed: int) -> list[Task]:
    """Return a task for each error message and each call that could omit an argument, in random order."""
    source_paths, rng = find_source_paths(index.corpus), random.Random(seed)
    call_graph, tasks = _CallGraph(index, set(source_paths)), []
    for function in chain.from_iterable(get_functions(index, path) for path in source_paths):
        for frame, error in (*_iter_raised_errors(index, function), *_iter_call_errors(call_graph, function)):
            # Many reports quote only the message.
            has_traceback = frame.function.path.endswith(".py") and rng.random() < 0.5
            body = _format_traceback(index, call_graph.sample_stack(frame, rng), error) if has_traceback else ""
            tasks.append(create_fault_task(TRACEBACK_KIND, f"{error}\n{body}".strip(), frame.function))
    # A message that several files raise does not determine the answer.
    paths_by_title: dict[str, set[str]] = {}
    for task in tasks:
        paths_by_title.setdefault(task.question.partition("\n")[0], set()).update(task.files)
    tasks = list(
        {task.id: task for task in tasks if len(paths_by_title[task.question.partition("\n")[0]]) == 1}.values()
    )
    return rng.sample(tasks, len(tasks))


def create_fault_task(kind: str, report: str, function: Symbol) -> Task:
    task_id, path = f"fault-{compute_hash(report, function.path, function.local_name)}", function.path
    functions = [f"{path}:{function.local_name}"]
    return Task(id=task_id, fact=task_id, kind=kind, question=report, answer=path, files=[path], functions=functions)


class _CallGraph:
    """The calls of source functions whose names are unique, since calls are indexed by name."""

    def __init__(self, index: SymbolIndex, source_paths: set[str]) -> None:
        self._index, self._source_paths = index, source_paths

    def find_call_sites(self, function: Symbol) -> list[Frame]:
        if len(self._index.by_name.get(function.name, ())) != 1:
            return []
        frames, call_pattern = [], re.compile(rf"(?<!def )\b{re.escape(function.name)}\(")
        for caller in self._index.callers.get(function.name, ()):
            is_function = caller.kind == "function" and not caller.is_local
            if is_function and caller is not function and caller.path in self._source_paths:
                lines = self._index.corpus.documents[caller.path].lines
                line_numbers = range(caller.name_line + 1, caller.end_line + 1)
                frames += [Frame(caller, n) for n in line_numbers if call_pattern.search(lines[n - 1])][:1]
        return frames

    def sample_stack(self, frame: Frame, rng: random.Random) -> list[Frame]:
        """Return a chain of calls that ends in `frame`, outermost first."""
        stack = [frame]
        while len(stack) < MAX_FRAME_COUNT and (call_sites := self.find_call_sites(stack[0].function)):
            stack.insert(0, rng.choice(call_sites))
        return stack


def _iter_raised_errors(index: SymbolIndex, function: Symbol) -> Iterator[tuple[Frame, str]]:
    """Yield the errors that `function` would raise if the condition that guards one were wrong."""
    text = index.corpus.documents[function.path].get_excerpt(function.start_line, function.end_line)
    for match in _RAISE.finditer(text) if function.raises else ():
        message = _PLACEHOLDER.sub("...", "".join(string[2] for string in _STRING.finditer(match[2])))
        if len(re.findall(r"\w+", message)) >= MIN_MESSAGE_WORD_COUNT:
            line_number = function.start_line + text.count("\n", 0, match.start())
            yield Frame(function, line_number), f"{match[1].rpartition('.')[2]}: {message}"


def _iter_call_errors(call_graph: _CallGraph, function: Symbol) -> Iterator[tuple[Frame, str]]:
    """Yield the error of omitting an argument of `function`, whose message names another file than that to change."""
    required_names = [
        name
        for name, default in function.parameters.items()
        if default is None and name not in ("self", "cls", "args", "kwargs") and name.isidentifier()
    ]
    call_sites = call_graph.find_call_sites(function) if required_names and function.path.endswith(".py") else []
    if len(call_sites) == 1 and call_sites[0].function.path != function.path:
        message = f"{function.local_name}() missing 1 required positional argument: '{required_names[-1]}'"
        yield call_sites[0], f"TypeError: {message}"


def _format_traceback(index: SymbolIndex, stack: Sequence[Frame], error: str) -> str:
    lines = ["Traceback (most recent call last):"]
    for function, line_number in stack:
        lines.append(f'  File "{function.path}", line {line_number}, in {function.name}')
        lines.append(f"    {index.corpus.documents[function.path].lines[line_number - 1].strip()}")
    return "\n".join([*lines, error])
