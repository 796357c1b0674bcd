import random
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from support.projects import write_files

from studyhall.agent.loop import Episode
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import ConfigError
from studyhall.core.io import read_jsonl, write_jsonl
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.redaction import CorpusRedactor
from studyhall.datagen.source import GenerationStats
from studyhall.datagen.sources.replay import ReplayFilter
from studyhall.datagen.sources.usage import UsageSource, UsageTaskSource
from studyhall.datagen.splits import FactSplits
from studyhall.datagen.training_corpus import TrainingCorpus
from studyhall.datagen.usage.examples import iter_examples
from studyhall.datagen.usage.library import Library
from studyhall.datagen.usage.slicing import iter_candidates
from studyhall.environments import sandbox
from studyhall.environments.base import EnvironmentContext
from studyhall.environments.registry import EnvironmentRouter
from studyhall.environments.rollout import Rollout
from studyhall.environments.tools.registry import create_toolset
from studyhall.inference.clients.base import ChatResponse
from studyhall.models.chat.messages import create_assistant_message, iter_tool_results
from studyhall.recipes.schema import HarnessConfig, Recipe
from studyhall.recipes.usage import SandboxConfig, UsageDataConfig

requires_sandbox = pytest.mark.skipif(not sandbox.is_available(), reason="bubblewrap is unavailable")

CORE = '''
import random
from ._rules import STEP

class Row:
    def __init__(self, cells):
        """Create a row of cells."""
        self.cells = list(cells)

    def tolist(self):
        return self.cells

    def total(self):
        """Add up the cells."""
        return sum(self.cells)

def scale(row, factor):
    """Multiply each cell.

    >>> row = Row([1, 2])
    >>> scale(row, 3).tolist()
    [3, 6]
    """
    return Row(cell * factor for cell in row.cells)

def advance(row):
    """Move each cell by one step."""
    return Row(cell + STEP for cell in row.cells)

def pick(cells):
    """Choose any number.

    >>> pick([1])
    """
    return random.random()

def list_unique(words):
    """List the distinct words.

    >>> list_unique(list("abcdefghijkl"))
    """
    return list(set(words))

def clear(row):
    """Empty the row.

    >>> clear(Row([1]))
    """

def smallest(row): return min(row.cells)
def largest(row): return max(row.cells)
def count_cells(row): return len(row.cells)
'''
FILES = {
    "rows/__init__.py": "from ._core import *\n",
    "rows/_core.py": CORE,
    "rows/_rules.py": "STEP = 1\n",
    "docs/guide.rst": "Usage::\n\n    import rows as rw\n    row = rw.Row([4])\n\n.. code-block:: python\n\n"
    "    moved = rw.advance(row)\n    print(moved.total())\n    rw.smallest(None)\n",
    "tests/test_rows.py": """
import pytest
import rows as rw
from .helpers import load

@pytest.fixture
def row():
    return rw.Row([7, 9])

@pytest.mark.parametrize("name", ["smallest", "largest"])
def test_extremes(row, name):
    assert getattr(rw, name)(row) in (7, 9)
    assert rw.count_cells(load()) == 2
""",
}
SNIPPET = '''```python
def count_twice(row: rw.Missing):
    """Return twice the number of cells."""
    return 2 * rw.count_cells(row)

assert count_twice([1, 2]) == 99
```'''


class ScriptedModels:
    seed, concurrency, token_count, teacher_config = 0, 1, 0, None

    def __init__(self):
        self.requests = []

    def create_student_client(self, *_):
        return self

    def compute_flops(self, *_):
        return 1.0

    async def generate_reply(self, messages, tools, seed):
        self.requests.append(messages)
        prompt = messages[-1].content
        if prompt.endswith('Start with "Return".'):
            reply = "Call rw.scale(row)." if "scale(" in prompt else "Find the largest of them."
        else:
            reply = SNIPPET if "- rw.count_cells(row)" in prompt else "def guess(): return rw.scale()\nguess()"
        return ChatResponse(message=create_assistant_message(reply))


def create_source(directory, files=FILES, source_type=UsageSource, snapshot=None, python=sys.executable, **options):
    corpus, sandbox_config = load_corpus(write_files(directory / "project", files)), SandboxConfig(python=python)
    index, corpus_sandbox = SymbolIndex(corpus), sandbox.create_sandbox(sandbox_config, corpus)
    splits = FactSplits(index, Recipe.model_fields["data"].default.ast, 0, len, 0, snapshot)
    toolset = create_toolset(index, HarnessConfig(search_hits=4), corpus_sandbox)
    router = EnvironmentRouter(EnvironmentContext(index, toolset, sandbox=corpus_sandbox))
    views = TrainingCorpus(corpus, "", tuple, lambda: splits, lambda: CorpusRedactor(splits), lambda: router)
    config = UsageDataConfig(**{"docstrings": "extracted", "snippets": 0, "held_out": 0} | options)
    return source_type(views, ScriptedModels(), config, sandbox_config)


def get_body(task):
    return [line.strip() for line in task.answer.split("\n") if line.startswith("    ")]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    source, stats = create_source(tmp_path_factory.mktemp("usage"), repairs=1), GenerationStats()
    return SimpleNamespace(source=source, rows=list(source.generate_records(stats)), counts=stats.filter_counts)


def test_a_call_becomes_a_function_whose_inputs_are_a_slice_of_the_example(tmp_path):
    corpus = load_corpus(write_files(tmp_path, FILES))
    library = Library(SymbolIndex(corpus))
    candidates = {item.body: item for example in iter_examples(corpus) for item in iter_candidates(example, library)}
    assert candidates["return scale(row, factor)"].cases == (("from rows import Row\nrow = Row([1, 2])", "row, 3"),)
    assert candidates["return scale(row, factor)"].imports == ("from rows import scale",)
    assert candidates["moved = rw.advance(row)\nreturn moved.total()"].kind == "documentation"
    assert candidates["return rw.largest(row)"].cases == (("import rows as rw\nrow = rw.Row([7, 9])", "row"),)
    assert not any("count_cells" in body or ").tolist" in body for body in candidates)


@requires_sandbox
def test_only_deterministic_functions_with_a_result_become_tasks(generated):
    assert {row.task.symbol.rpartition(".")[2] for row in generated.rows} == {
        *("Row", "scale", "advance", "total", "largest"),
        *("smallest", "count_cells", "tolist"),  # These have no valid example, and borrow the inputs of others.
    }
    assert generated.counts - Counter(kept=len(generated.rows)) == {
        "fails to run": 2,
        "returns nothing": 2,
        "reference fails": 2,
        "not deterministic": 1,
    }


@requires_sandbox
def test_a_task_hides_its_api_and_its_tests_reject_a_constant_in_a_fresh_sandbox(generated):
    task = next(row.task for row in generated.rows if row.task.symbol.endswith("scale"))
    signature = "def multiply_each_cell(row: rw.Row, factor: int) -> rw.Row:"
    assert task.question == f'import rows as rw\n\n{signature}\n    """Multiply each cell."""\n'
    for answer, expected in (
        (task.answer, 1),
        ("return rw.Row([factor * cell for cell in row.cells])", 1),
        ("return rw.Row([3, 6])", 0),
    ):
        rollout = Rollout(Episode(messages=[], answer=answer))
        assert run_coroutine(generated.source.corpus.get_router().score_rollout(task, rollout)).value == expected


@requires_sandbox
def test_a_demonstration_repairs_a_real_error_with_the_output_of_the_exams_tool(generated):
    episode = next(row for row in generated.rows if len(list(iter_tool_results(row.messages))) == 4)
    results = list(iter_tool_results(episode.messages))
    assert [call.name for call, _ in results] == ["search", "run_python", "read_file", "run_python"]
    assert results[1][1].endswith("[exit code 1]") and "Error" not in results[3][1]
    assert episode.messages[-1].content == episode.task.answer and "run_python" in episode.tool_names
    toolset = generated.source.corpus.get_router().context.toolset
    assert not toolset.script_results
    assert all(run_coroutine(toolset.call_tool(call)) == output for call, output in results)


@requires_sandbox
def test_a_restudy_drops_rows_that_a_change_elsewhere_invalidates(generated, tmp_path):
    files = FILES | {"rows/_rules.py": "STEP = 2\n", "tests/test_rows.py": "import rows as rw\n"}
    source = create_source(tmp_path, files, snapshot=generated.source.corpus.get_splits().build_snapshot())
    write_jsonl(tmp_path / "rows.jsonl", generated.rows)
    replay_filter = ReplayFilter(source.corpus.get_splits(), source.corpus.get_redactor())
    rows = list(filter(None, source.refresh_rows(read_jsonl(tmp_path / "rows.jsonl"), replay_filter)))
    names = {row["task"]["symbol"].rpartition(".")[2] for row in rows}
    assert "scale" in names and names.isdisjoint({"advance", "largest"})


@requires_sandbox
def test_the_model_writes_docstrings_and_snippets_that_are_verified(tmp_path):
    source = create_source(tmp_path, source_type=UsageTaskSource, docstrings="written", snippets=1)
    tasks = {task.symbol.rpartition(".")[2]: task for task in source.generate_records(GenerationStats())}
    assert "Find the largest of them." in tasks["largest"].question
    assert "Move each cell by one step." in tasks["advance"].question
    assert "Multiply each cell." in tasks["scale"].question
    assert [task.kind for task in tasks.values()].count("usage-snippet") == 1
    assert get_body(tasks["count_cells"]) == ["return 2 * rw.count_cells(row)"]
    assert "(row: rw.Row) -> int" in tasks["count_cells"].question and "Row([" in tasks["count_cells"].tests


@requires_sandbox
def test_no_held_out_solution_is_trained_on_under_any_name(tmp_path):
    names = [f"shift_{index}" for index in range(16)]
    module = "".join(f"def {name}(value): return value + 1\n" for name in names)
    calls = [f"{prefix}{name}(1)" for name in names for prefix in ("", "shifts.")]
    random.Random(0).shuffle(calls)
    files = {"shifts.py": module, "README.md": "```python\n" + "\n".join(calls) + "\n```"}
    source = create_source(tmp_path, files, UsageTaskSource, held_out=50)
    exam, tasks = source.build_exam(), list(source.generate_records(GenerationStats()))
    assert exam and {task.part for task in exam} == {"usage"}
    assert sorted(task.symbol for task in exam + tasks) == sorted(f"shifts.{name}" for name in names)


@requires_sandbox
def test_the_source_is_skipped_or_rejected_when_the_corpus_cannot_run(tmp_path):
    assert create_source(tmp_path / "a", python=None).get_skip_reason() == "sandbox.python is not set"
    assert "no Python" in create_source(tmp_path / "b", {"main.go": "package main\n"}).get_skip_reason()
    source = create_source(tmp_path / "c", {"rows/__init__.py": "import absent\n"})
    assert source.get_skip_reason() is None
    with pytest.raises(ConfigError, match="No module named 'absent'"):
        source.check_prerequisites()
