"""Scripts that solve a task with tools: search, run the code, fix an error if there is one, and answer."""

import ast
import copy
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...corpus.symbols.parser import Symbol
from ...environments.conversation import Conversation
from ...environments.registry import EnvironmentRouter
from ...environments.sandbox import Job
from ...environments.tools.code import CodeToolset
from ..scripted.demonstration import Script, create_call_turn, record_demonstration
from .candidate import Candidate
from .verification import UsageTask, Verifier

MAX_QUERY_WORDS = 16
MAX_SIGNATURE_LINES = 12
MAX_OUTPUT_CHARS = 600
_USAGE_ERRORS = ("AttributeError", "TypeError", "NameError")


class _Plan(NamedTuple):
    item: UsageTask
    script: str
    faulty_script: str | None


def record_episodes(
    items: Sequence[UsageTask], router: EnvironmentRouter, verifier: Verifier, repair_share: float, rng: random.Random
) -> Iterator[Conversation | None]:
    """Yield a demonstration for each of `items`, or None. About `repair_share` of them first run a faulty call."""
    plans = []
    for item in items:
        candidate, (case, _, _, is_iterator) = item.candidate, item.observation
        faulty_body = inject_fault(candidate, rng) if rng.random() < repair_share else None
        faulty_script = faulty_body and candidate.format_script(case, faulty_body, is_iterator)
        plans.append(_Plan(item, candidate.format_script(case, None, is_iterator), faulty_script))
    router = preload_script_results(router, verifier, [code for plan in plans for code in plan[1:] if code])
    toolset = router.context.toolset
    assert isinstance(toolset, CodeToolset)
    for plan in plans:
        yield record_demonstration(router, plan.item.task, _solve_task(plan, toolset))


def preload_script_results(router: EnvironmentRouter, verifier: Verifier, scripts: Sequence[str]) -> EnvironmentRouter:
    """Return a copy of `router` whose `run_python` has the results of `scripts`, which run here in one batch."""
    toolset = router.context.toolset
    assert isinstance(toolset, CodeToolset)
    toolset_copy = copy.copy(toolset)
    toolset_copy.ranked_index = toolset.ranked_index
    toolset_copy.script_results = dict(zip(scripts, verifier.run_jobs([Job(code) for code in scripts]), strict=True))
    return EnvironmentRouter(replace(router.context, toolset=toolset_copy))


def inject_fault(candidate: Candidate, rng: random.Random) -> str | None:
    """Return the body of `candidate` with a wrong guess at how its last API is called."""
    function = candidate.parse_function()
    api_name = candidate.apis[-1].name
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
    call = next((call for call in calls if ast.unparse(call.func).rpartition(".")[2] == api_name), None)
    if call is None or not call.args:
        return None
    if isinstance(call.args[0], ast.Name) and not candidate.apis[-1].owner and rng.random() < 0.5:
        call.func, call.args = ast.Attribute(call.args[0], api_name), call.args[1:]
    elif len(call.args) > 1 and rng.random() < 0.5:
        call.args = [call.args[-1], *call.args[:-1]]
    elif not isinstance(call.args[-1], ast.Starred):
        call.keywords.insert(0, ast.keyword(rng.choice(["value", "data", "input"]), call.args.pop()))
    return ast.unparse(ast.Module(function.body, []))


def _solve_task(plan: _Plan, toolset: CodeToolset) -> Script:
    candidate, results = plan.item.candidate, toolset.script_results
    result = results[plan.script]
    if not result.succeeded or " at 0x" in result.stdout or len(result.stdout + result.stderr) > MAX_OUTPUT_CHARS:
        return None
    if toolset.harness_config.search_hits:
        query = " ".join(candidate.docstring.split()[:MAX_QUERY_WORDS])
        names = ", ".join(dict.fromkeys(api.local_name for api in candidate.apis))
        output = yield create_call_turn("search", query=query, names=names)
        if not all(api.name in output for api in candidate.apis):
            return None
    if plan.faulty_script:
        last_line = results[plan.faulty_script].stderr.strip().rpartition("\n")[2]
        if last_line.startswith(_USAGE_ERRORS) and " at 0x" not in last_line:
            yield create_call_turn("run_python", code=plan.faulty_script)
            api = candidate.apis[-1]
            line_count = _count_signature_lines(api, toolset)
            yield create_call_turn("read_file", path=api.path, start_line=api.name_line, line_count=line_count)
    yield create_call_turn("run_python", code=plan.script)
    return plan.item.task.answer


def _count_signature_lines(api: Symbol, toolset: CodeToolset) -> int:
    """Return the length of the signature of `api`. Its docstring may have an example that is held out."""
    document = toolset.corpus.documents.get(api.path)
    lines = document.lines[api.name_line - 1 :][:MAX_SIGNATURE_LINES] if document else []
    return next((count for count, line in enumerate(lines, 1) if line.rstrip().endswith(":")), 1)
