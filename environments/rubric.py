"""Questions whose answers a judge grades against a rubric."""

import asyncio
import sys

from ..corpus.symbols.code_checks import ApiCheck, extract_code_blocks, has_syntax_error
from ..recipes.usage import SandboxConfig
from .base import Environment, EnvironmentContext, Score
from .rollout import Rollout
from .sandbox import Sandbox
from .task import Task

RUN_TIMEOUT_SECONDS = 60


class RubricEnvironment(Environment):
    def __init__(self, context: EnvironmentContext) -> None:
        super().__init__(context)
        self._api_check = ApiCheck(context.index)
        # Without `sandbox.python`, `eval.run_code` uses this interpreter's packages.
        self._sandbox = context.sandbox or Sandbox(SandboxConfig(python=sys.executable), self.corpus)

    @staticmethod
    def accepts_task(task: Task) -> bool:
        return bool(task.rubric)

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        answer, judge = rollout.episode.answer, self.context.judge
        assert judge is not None
        criterion_results = await judge.grade_criteria(task, answer)
        if has_syntax_error(answer):
            outcome = "syntax"
        elif self._api_check.find_undefined_names(answer):
            outcome = "invented API"
        elif self.context.run_code and not await asyncio.to_thread(self._run_python_blocks, answer):
            outcome = "fails to run"
        elif not all(criterion_results[criterion.id] for criterion in task.rubric if criterion.core):
            outcome = "missed core claim"
        else:
            outcome = "pass"
        lenient = task.compute_rubric_share(criterion_results)
        return Score(lenient, outcome, lenient if outcome == "pass" else 0, criterion_results)

    def _run_python_blocks(self, answer: str) -> bool:
        code = "\n".join(code for language, code in extract_code_blocks(answer) if language == "python")
        return not code or self._sandbox.run_tests(code, timeout_seconds=RUN_TIMEOUT_SECONDS).succeeded
