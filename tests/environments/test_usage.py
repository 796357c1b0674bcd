import random
import sys
import textwrap

import pytest
from support.projects import write_files

from studyhall.agent.loop import Episode
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import ConfigError, SandboxError
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.environments import sandbox
from studyhall.environments.base import EnvironmentContext
from studyhall.environments.code_extraction import extract_program, parse_code
from studyhall.environments.registry import EnvironmentRouter
from studyhall.environments.rollout import Rollout
from studyhall.environments.task import Task
from studyhall.environments.tools.registry import create_toolset
from studyhall.models.chat.messages import ToolCall
from studyhall.recipes.schema import HarnessConfig
from studyhall.recipes.usage import SandboxConfig

requires_sandbox = pytest.mark.skipif(not sandbox.is_available(), reason="bubblewrap is unavailable")

PREFIX = 'import math\n\ndef total(values):\n    """Sum the floors."""\n'
BODY = "result = 0\nfor value in values:\n    result += math.floor(value)\nreturn result"
INDENTED_BODY = textwrap.indent(BODY, "    ")
FUNCTION = f"def total(values):\n{INDENTED_BODY}"
TESTS = "assert total([1.5, 2.5]) == 3"
ANSWERS = {
    "fenced": f"Here it is:\n```python\n{FUNCTION}\n```\nDone.",
    "unclosed fence": f"```py\n{FUNCTION}",
    "bare": FUNCTION,
    "bare in prose": f"Here it is:\n\n{FUNCTION}\n\nIt adds the floors, one by one.",
    "future import": f"```\nfrom __future__ import annotations\n{FUNCTION}\n```",
    "failing example": f"```python\n{FUNCTION}\nresult = total(None)\nprint(result)\n```",
    "example block": f"```bash\npip install x\n```\n```python\n{FUNCTION}\n```\n```python\ntotal(None)\n```",
    "corrected": f"```python\ndef total(values): return 0\n```\nOr rather:\n```python\n{FUNCTION}\n```",
    "helper block": "```python\nfrom math import floor\n```\n```python\ndef total(v): return sum(map(floor, v))\n```",
    "later constant": "def total(values): return sum(map(FLOOR, values))\nFLOOR = math.floor",
    "body": INDENTED_BODY,
    "stripped body": INDENTED_BODY.strip(),
    "body and prose": f"{INDENTED_BODY}\n\nThis adds the floors.",
    "fenced body": f"```python\n{INDENTED_BODY}\n```",
    "body and helper": "    return add(values)\n\ndef add(values):\n    return sum(map(int, values))",
}
PRICE_PREFIX = 'import prices\n\ndef get_price(cents):\n    """Return a price."""\n'
PRICE_TASK = Task(
    id="price",
    question=PRICE_PREFIX,
    answer="",
    code_prefix=PRICE_PREFIX,
    tests="def check(candidate):\n    assert candidate(5) == prices.Price(5)",
    entry_point="get_price",
)


def create_router(corpus, config):
    index, corpus_sandbox = SymbolIndex(corpus), sandbox.create_sandbox(config, corpus)
    toolset = create_toolset(index, HarnessConfig(output_chars=600), corpus_sandbox)
    return EnvironmentRouter(EnvironmentContext(index, toolset, sandbox=corpus_sandbox))


def score_answer(router, task, answer):
    return run_coroutine(router.score_rollout(task, Rollout(Episode(messages=[], answer=answer))))


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    source = "import dataclasses\n@dataclasses.dataclass\nclass Price:\n    cents: int\n"
    source += "def parse(text): return _read(text)\ndef _read(text): return Price(int(text))\n"
    corpus = load_corpus(write_files(tmp_path_factory.mktemp("project"), {"prices/__init__.py": source}))
    return create_router(corpus, SandboxConfig(python=sys.executable, timeout_seconds=3))


@pytest.mark.parametrize("code_prefix", [PREFIX, "import math\ndef total(values):"])
@pytest.mark.parametrize("answer_format", ANSWERS)
def test_every_format_of_a_correct_answer_gives_a_correct_program(answer_format, code_prefix):
    namespace = {}
    exec(extract_program(ANSWERS[answer_format], TESTS, code_prefix), namespace)
    assert namespace["total"]([1.5, 2.5]) == 3


def test_without_a_prefix_the_block_that_defines_the_tested_name_is_the_solution():
    answer = "```python\nx = 1\n```\n```python\ndef total(v): return 3\n```\n```python\nresult = total()\n```"
    program = extract_program(answer, "result = total([])\nassert result == 3", "Write a function, please.")
    assert program == "def total(v):\n    return 3"


def test_extraction_returns_valid_python_or_nothing_for_any_text():
    rng, lines = random.Random(0), [line for answer in ANSWERS.values() for line in answer.split("\n")]
    for _ in range(300):
        answer = "\n".join(rng.choices([*lines, "\0", "(" * 300, "\ud800"], k=rng.randrange(8)))
        program = extract_program(answer, TESTS, rng.choice([PREFIX, ""]))
        assert program is None or parse_code(program), answer
    assert extract_program("I don't know.", TESTS, PREFIX) is None


@requires_sandbox
@pytest.mark.parametrize(
    ("answer", "outcome"),
    [("return prices.Price(cents)", "pass"), ("pass", "wrong"), ("return (", "syntax"), ("while 1: 0", "timed out")],
)
def test_the_score_is_the_result_of_the_tests(router, answer, outcome):
    score = score_answer(router, PRICE_TASK, answer)
    assert (score.value, score.outcome) == (outcome == "pass", outcome)


def test_a_sandbox_failure_is_an_error_and_not_a_score(router, tmp_path):
    broken_router = create_router(router.context.index.corpus, SandboxConfig(python=str(tmp_path / "python")))
    with pytest.raises(SandboxError, match="not a file"):
        score_answer(broken_router, PRICE_TASK, "pass")


@requires_sandbox
def test_tasks_whose_imports_fail_are_rejected_up_front(router):
    environment = router.get_environment(PRICE_TASK)
    environment.check_tasks([PRICE_TASK])
    with pytest.raises(ConfigError, match="No module named 'absent'"):
        environment.check_tasks([PRICE_TASK.model_copy(update={"tests": "import absent"})])
    plain_environment = create_router(router.context.index.corpus, SandboxConfig()).get_environment(PRICE_TASK)
    plain_environment.check_tasks([PRICE_TASK.model_copy(update={"code_prefix": PREFIX})])
    with pytest.raises(ConfigError, match=r"imports prices\. Set sandbox\.python"):
        plain_environment.check_tasks([PRICE_TASK])


@requires_sandbox
def test_run_python_exists_only_with_an_interpreter_and_shows_bounded_output(router):
    def run_python(toolset, code):
        return run_coroutine(toolset.call_tool(ToolCall(name="run_python", arguments={"code": code})))

    toolset = router.context.toolset
    assert run_python(toolset, "import prices; print(prices.parse('5'))") == "Price(cents=5)"
    output = run_python(toolset, "import prices\nprint('x' * 9000)\nprices.parse('five')")
    assert len(output) <= 600 and output.endswith("'five'\n[exit code 1]")
    assert "in _read" in output and "in parse" not in output
    plain_toolset = create_router(toolset.corpus, SandboxConfig()).context.toolset
    assert "no such tool" in run_python(plain_toolset, "print(1)")
