"""Records what each candidate returns, writes tests from that, and keeps the tasks whose tests discriminate."""

import ast
import inspect
import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from ...corpus.secrets.masking import contains_mask
from ...environments.code_extraction import extract_program, join_code
from ...environments.sandbox import Job, Sandbox
from ...environments.sandbox_container import ExecutionResult
from ...environments.task import Task
from ...environments.usage import build_tests
from . import probes
from .candidate import Candidate, Case
from .library import Library

MAX_CASES = 6
MAX_RECORD_CHARS = 2000
MAX_JOB_SECONDS = 10
RECORD_PREFIX = "recorded case "


class Observation(NamedTuple):
    case: Case
    expected: str
    """The source of the literal that `convert_to_data` returned."""
    annotations: list[str]
    """Of each positional argument, then of the result. Empty where the prompt's imports can't name the type."""
    is_iterator: bool


class RecordedCandidate(NamedTuple):
    candidate: Candidate
    observations: list[Observation]


class UsageTask(NamedTuple):
    task: Task
    candidate: Candidate
    observation: Observation
    """The first test case, which a demonstration runs."""


@dataclass
class Verifier:
    sandbox: Sandbox
    library: Library
    filter_counts: Counter[str]

    def run_jobs(self, jobs: Sequence[Job], hash_seed: int = 0) -> list[ExecutionResult]:
        timeout_seconds = min(MAX_JOB_SECONDS, self.sandbox.config.timeout_seconds)
        modules = self.library.top_level_modules
        return self.sandbox.run_batch(jobs, modules, hash_seed=hash_seed, timeout_seconds=timeout_seconds)

    def record_candidates(self, candidates: Sequence[Candidate]) -> list[RecordedCandidate]:
        """Run each candidate on its cases and on variations of them. Return those with a result, with annotations."""
        case_lists = [_extend_cases(candidate.cases) for candidate in candidates]
        jobs = [self._build_recording_job(*pair) for pair in zip(candidates, case_lists, strict=True)]
        recorded_candidates = []
        for candidate, cases, result in zip(candidates, case_lists, self.run_jobs(jobs), strict=True):
            observations = list(_parse_observations(result.stdout, cases))
            # A variation may be an invalid input, so it can't vouch for the function alone.
            if not observations or observations[0].case not in candidate.cases:
                self.filter_counts["fails to run"] += 1
            elif all(observation.expected == "None" for observation in observations):
                self.filter_counts["returns nothing"] += 1
            else:
                recorded_candidates.append(
                    RecordedCandidate(_annotate_signature(candidate, observations), observations)
                )
        return recorded_candidates

    def verify_candidates(self, recorded_candidates: Sequence[RecordedCandidate]) -> list[UsageTask]:
        """Return the tasks whose reference passes under two hash seeds, and whose empty solution fails."""
        tasks = [
            UsageTask(self._build_task(*item), item.candidate, item.observations[0]) for item in recorded_candidates
        ]
        unmasked_tasks = [item for item in tasks if not contains_mask(item.task.tests + item.task.answer)]
        self.filter_counts += Counter({"has a masked secret": len(tasks) - len(unmasked_tasks)})
        tasks = unmasked_tasks
        for reason, is_reference, hash_seed in (
            ("reference fails", True, 0),
            ("not deterministic", True, 1),
            ("empty solution passes", False, 0),
        ):
            jobs = [build_answer_job(task, task.answer if is_reference else "pass") for task, _, _ in tasks]
            results = self.run_jobs(jobs, hash_seed)
            tasks = [item for item, result in zip(tasks, results, strict=True) if result.succeeded == is_reference]
            self.filter_counts += Counter({reason: len(jobs) - len(tasks)})
        return tasks

    def _get_prompt_imports(self, candidate: Candidate) -> dict[str, str]:
        """Return the imports of whole packages by alias. An import of a function or submodule would be a hint."""
        package = self.library.index.modules[candidate.apis[-1].path].partition(".")[0]
        imports = dict([self.library.get_module_import(package)])
        for statement in (*candidate.imports, *candidate.cases[0].setup.split("\n")):
            match statement.split(" "):
                case ["import", module, *alias] if module == "numpy" or (
                    statement in candidate.imports and "." not in module
                ):
                    imports.setdefault(alias[-1] if alias else module, statement)
        return imports

    def _build_recording_job(self, candidate: Candidate, cases: Sequence[Case]) -> Job:
        imports = self._get_prompt_imports(candidate)
        modules = ", ".join(f"{alias!r}: {alias}" for alias in imports)
        lines = [
            _read_probe_source(),
            inspect.getsource(probes.record_call),
            *imports.values(),
            f"_modules = {{{modules}}}",
        ]
        for index, case in enumerate(cases):
            call = f"record_call({candidate.name}, _modules, {case.arguments})"
            statements = f"{case.setup}\nprint('\\n{RECORD_PREFIX}{index}', {call})"
            lines.append(f"try:\n{textwrap.indent(statements, '    ')}\nexcept Exception:\n    pass")
        return Job(join_code(*imports.values(), candidate.format_solution()), join_code(*lines))

    def _build_task(self, candidate: Candidate, observations: Sequence[Observation]) -> Task:
        imports = self._get_prompt_imports(candidate).values()
        docstring = candidate.docstring.replace("\\", "\\\\").replace('"', "'")
        prefix = "\n".join([*imports, "", candidate.format_function(f'"""{docstring}"""'), ""])
        assertions = (
            f"{case.setup}\nassert convert_to_data({candidate.format_call(case)}) == {expected}"
            for case, expected, _, _ in observations
        )
        return Task(
            id=f"usage-{candidate.key}",
            kind=f"usage-{candidate.kind}",
            question=prefix,
            code_prefix=prefix,
            answer=f"```python\n{candidate.format_solution().strip()}\n```",
            tests=join_code(_read_probe_source(), *assertions),
            symbol=self.library.index.get_qualified_name(candidate.apis[-1]),
            source=candidate.source,
        )


def build_answer_job(task: Task, answer: str) -> Job:
    """Return the program and the tests by which UsageEnvironment scores `answer`."""
    tests = build_tests(task)
    return Job(extract_program(answer, tests, task.code_prefix) or "raise SyntaxError", tests)


@cache
def _read_probe_source() -> str:
    return f"{probes.HEADER}\n{inspect.getsource(probes.convert_to_data)}"


def _parse_observations(stdout: str, cases: Sequence[Case]) -> Iterator[Observation]:
    for index, record in re.findall(rf"^{RECORD_PREFIX}(\d+) (.{{,{MAX_RECORD_CHARS}}})$", stdout, re.MULTILINE):
        # Long output is cut in the middle, possibly within a record.
        with suppress(ValueError):
            yield Observation(cases[int(index)], *json.loads(record))


def _annotate_signature(candidate: Candidate, observations: Sequence[Observation]) -> Candidate:
    """Return `candidate` with the types on which all `observations` agree."""

    def select_annotation(annotations: Sequence[str]) -> str:
        return annotations[0] if len(set(annotations)) == 1 else ""

    function = candidate.parse_function()
    columns = zip(*(observation.annotations[:-1] for observation in observations), strict=False)
    for parameter, column in zip([*function.args.posonlyargs, *function.args.args], columns, strict=False):
        parameter.annotation = ast.Name(annotation) if (annotation := select_annotation(column)) else None
    return_annotation = select_annotation([observation.annotations[-1] for observation in observations])
    return replace(candidate, parameters=ast.unparse(function.args), return_annotation=return_annotation)


def _extend_cases(cases: Sequence[Case]) -> list[Case]:
    """Add variations of the first case, so that returning a constant does not pass."""
    return list(dict.fromkeys([*cases[:MAX_CASES], *vary_case(cases[0])]))


def vary_case(case: Case) -> list[Case]:
    """Return `case` with other literals inside its lists, and with other literals outside them."""
    variations = []
    for is_in_list in (True, False):
        trees = ast.parse(case.setup), ast.parse(f"f({case.arguments})")
        setup, call = (ast.unparse(_LiteralMutator(is_in_list).visit(tree)) for tree in trees)
        variations.append(Case(setup, call[2:-1]))
    return variations


class _LiteralMutator(ast.NodeTransformer):
    """Changes either the literals inside lists, which are usually data, or those outside, usually sizes and names."""

    def __init__(self, is_in_list: bool) -> None:
        self._target, self._is_in_list = is_in_list, False

    def visit_List(self, node: ast.List) -> ast.expr:
        was_in_list, self._is_in_list = self._is_in_list, True
        items = [self.visit(item) for item in node.elts]
        self._is_in_list = was_in_list
        return ast.List([*items[1:], *items[:1]] if self._target else items, node.ctx)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if self._is_in_list != self._target or isinstance(node.value, bool):
            return node
        if isinstance(node.value, int | float):
            return ast.Constant(node.value + 1)
        return ast.Constant(node.value[::-1]) if isinstance(node.value, str) else node
