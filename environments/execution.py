"""Programming problems that are scored by running their tests."""

from typing import NamedTuple

from .code_extraction import extract_program
from .sandbox import Sandbox, get_standard_library_sandbox


class Problem(NamedTuple):
    prompt: str
    tests: str


def evaluate_answer(sandbox: Sandbox, answer: str, tests: str, code_prefix: str = "") -> str:
    """Run `tests` on the code in `answer`, and return the outcome: "pass", "syntax", "timed out" or "wrong"."""
    if (program := extract_program(answer, tests, code_prefix)) is None:
        return "syntax"
    result = sandbox.run_tests(program, tests)
    return "pass" if result.succeeded else "timed out" if result.timed_out else "wrong"


def run_unit_tests(answer: str, problem: Problem) -> bool:
    return evaluate_answer(get_standard_library_sandbox(), answer, problem.tests) == "pass"
