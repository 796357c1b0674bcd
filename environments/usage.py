"""Functions to write. An answer is correct if it passes the task's tests in a fresh sandbox."""

import ast
import asyncio
import sys
from collections.abc import Sequence

from ..core.errors import ConfigError
from .base import Environment, Score
from .code_extraction import join_code, parse_stub
from .execution import evaluate_answer
from .rollout import Rollout
from .sandbox import Sandbox, get_standard_library_sandbox
from .sandbox_container import STARTUP_TIMEOUT_SECONDS
from .task import Task
from .templates import PROMPTS


class UsageEnvironment(Environment):
    @staticmethod
    def accepts_task(task: Task) -> bool:
        return bool(task.tests)

    @property
    def sandbox(self) -> Sandbox:
        return self.context.sandbox or get_standard_library_sandbox()

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        """Raise unless every module that `tasks` import can be imported, since each answer would otherwise fail."""
        modules = sorted({module for task in tasks for module in _list_imported_modules(build_tests(task))})
        libraries = [module for module in modules if module.partition(".")[0] not in sys.stdlib_module_names]
        if libraries and not self.context.sandbox:
            raise ConfigError(
                f"The exam's code imports {', '.join(libraries)}. Set sandbox.python to an interpreter that has the "
                "corpus's dependencies. The corpus's code then runs in the sandbox."
            )
        check_imports(self.sandbox, modules)

    def format_question(self, task: Task) -> str:
        is_code = task.question == task.code_prefix and bool(parse_stub(task.code_prefix).body)
        return PROMPTS.render_template("usage", question=task.question.strip("\n").rstrip(), is_code=is_code)

    def get_source_paths(self, task: Task) -> list[str]:
        """Return no file, because running the code verifies an answer as well as reading does."""
        return []

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        answer = rollout.episode.answer
        outcome = await asyncio.to_thread(evaluate_answer, self.sandbox, answer, build_tests(task), task.code_prefix)
        return Score(float(outcome == "pass"), outcome)


def build_tests(task: Task) -> str:
    """Return the complete tests of `task`. They repeat the prompt's imports, so as not to trust the solution's."""
    imports = [
        ast.unparse(node)
        for node in parse_stub(task.code_prefix).body
        if isinstance(node, ast.Import | ast.ImportFrom) and node.names[0].name != "*"
    ]
    has_check = any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in parse_stub(task.tests).body)
    return join_code(*imports, task.tests, f"check({task.entry_point})" if task.entry_point and has_check else "")


def check_imports(sandbox: Sandbox, modules: Sequence[str]) -> None:
    """Raise ConfigError unless `sandbox` can import each of `modules`, or SandboxError if it cannot start."""
    code = "\n".join(f"import {module}" for module in modules)
    result = sandbox.run_script(code, timeout_seconds=STARTUP_TIMEOUT_SECONDS)
    if not result.succeeded:
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit code {result.exit_code}"
        raise ConfigError(
            f"The sandbox cannot import {', '.join(modules)}: {reason}. Install the missing packages for "
            f"sandbox.python={sandbox.config.python}, or raise sandbox.memory_gb={sandbox.config.memory_gb:g}."
        )


def _list_imported_modules(code: str) -> list[str]:
    nodes = parse_stub(code).body
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return modules + [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
