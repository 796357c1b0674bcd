import json
import sys
from collections import Counter

import pytest
from support.projects import write_files, write_jsonl_file
from support.repositories import GitRepository

from studyhall.core.errors import ConfigError, DataError
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.history.faults import build_traceback_tasks
from studyhall.datagen.history.mutants import build_failing_test_tasks
from studyhall.environments import sandbox
from studyhall.environments.conversation import Conversation
from studyhall.eval.exams import load_exam
from studyhall.launch.context import load_run_context
from studyhall.launch.pipeline import run
from studyhall.launch.stages.data import DatasetBuilder
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.usage import SandboxConfig

FILES = {
    "shop/__init__.py": "",
    "shop/cart.py": "from .money import round_cents\n\n\ndef get_total(prices):\n    return round_cents(sum(prices))\n",
    "shop/money.py": """def round_cents(amount):
    if amount < 0:
        raise ValueError(f"The amount {amount} is " "below zero")
    return round(amount, 2)
""",
    "tests/test_cart.py": """from shop.cart import get_total
from shop.money import round_cents


def test_broken():
    assert round_cents(1) == 2


def test_total():
    assert get_total([1, 2]) == 3
""",
}
TOPICS = ["coupon", "refund", "voucher", "deposit", "invoice", "receipt", "tariff", "rebate", "penalty", "bonus"]
PATHS = [f"shop/{name}.py" for name in ("cart", "money", *["cart"] * 7, "money")]


@pytest.fixture
def repository(tmp_path):
    repository = GitRepository(tmp_path / "shop", FILES)
    for index, topic in enumerate(TOPICS):
        function = f"\n\ndef compute_{topic}(amount):\n    return amount * {index}  # {topic}\n"
        repository.append_text(f"Support a {topic} in compute_{topic}", PATHS[index], function)
    return repository


@pytest.fixture
def overrides(tiny):
    sizes = (
        "lora.rank=4 cpt.max_steps=1 cpt.batch_size=2 sft.max_steps=1 sft.batch_size=2 harness.sampling.max_tokens=4"
    )
    return [f"model={tiny['llama']}", "harness.issue_lines=50", *sizes.split()]


def create_builder(root, overrides):
    return DatasetBuilder(load_run_context(root, load_recipe("localize-laptop", overrides), root.parent / "run"))


def read_stage_text(run_directory, name):
    (path,) = run_directory.glob(f"stages/{name}-*/rows.jsonl")
    return path.read_text()


def test_recipe_trains_on_older_commits_and_examines_the_latest(repository, overrides, tmp_path):
    run_directory = run(repository.root, overrides, recipe="localize-laptop", out=tmp_path / "run")
    exam = load_exam(str(run_directory / "exam.jsonl"))
    assert all(task.kind == "localization" and not task.accepted for task in exam)
    assert [task.functions for task in exam] == [["shop/money.py:compute_bonus"], ["shop/cart.py:compute_penalty"]]
    for name in ("commits", "history"):
        text = read_stage_text(run_directory, name)
        assert [topic for topic in TOPICS if f"Support a {topic}" in text] == TOPICS[:-2]
        assert "Quillfeather" not in text
    assert set(json.loads((run_directory / "results.json").read_text())["arms"]) == {"bm25", "base", "adapter"}


def test_wrong_recollection_is_corrected_and_is_not_a_target(repository, overrides):
    builder = create_builder(repository.root, [*overrides, "data.history.read_share=1", "data.history.faults=0"])
    episodes = [Conversation.model_validate(row) for row in builder.generate_rows("history") if row.tool_names]
    renderer, target_flags = builder.run_context.policy.get_renderer(), set()
    for episode in episodes:
        _, question, recollection, _, *_, answer = episode.messages
        topic = question.content.rpartition("_")[2]
        path = PATHS[TOPICS.index(topic)]
        assert answer.content.startswith(f"{path}:compute_{topic}")
        assert episode.messages[-3].calls[0].arguments["path"] == path
        assert recollection.is_target == recollection.content.startswith(path)
        sequences = renderer.render_training_sequences(episode.messages, episode.tools)
        targets = [id_ for sequence in sequences for id_, is_target in zip(*sequence, strict=True) if is_target]
        assert ("Support a" in renderer.decode_tokens(targets)) == recollection.is_target
        target_flags.add(recollection.is_target)
    assert target_flags == {True, False}


@pytest.mark.parametrize(
    ("created_at", "error"),
    [("2020-01-09T12:00:00Z", None), ("2020-01-08T00:00:00Z", "older than the history .* 2020-01-09")],
)
def test_exam_must_be_newer_than_the_history(repository, overrides, tmp_path, created_at, error):
    patch = "diff --git a/shop/cart.py b/shop/cart.py\n--- a/shop/cart.py\n+++ b/shop/cart.py\n@@ -1 +1 @@\n-a\n+b\n"
    row = {"instance_id": "a", "problem_statement": "It fails", "patch": patch, "created_at": created_at}
    overrides = [*overrides, f"eval.exam={write_jsonl_file(tmp_path / 'exam.jsonl', [row])}"]
    if error:
        with pytest.raises(DataError, match=error):
            create_builder(repository.root, overrides).check_exam()
    else:
        create_builder(repository.root, overrides).check_exam()


def test_stage_key_depends_on_the_commit(repository, overrides):
    first_path = create_builder(repository.root, overrides).get_stage_path("history")
    repository.run_git("commit", "-q", "--amend", "-m", "Describe the bonus in other words")
    assert create_builder(repository.root, overrides).get_stage_path("history") != first_path


def test_corpus_without_history_gets_faults_or_is_skipped(overrides, tmp_path):
    overrides = [*overrides, "cpt=null", "rl.mix.history=1", "rl.mix.practice=0"]
    builder = create_builder(write_files(tmp_path / "shop", FILES), overrides)
    assert {task.kind for task in builder.generate_rows("tasks-history")} == {"traceback"}
    with pytest.raises(ConfigError, match="'history' is skipped, because the corpus has neither"):
        create_builder(write_files(tmp_path / "plain", {"a.py": "A = 1\n"}), overrides)


def test_restudy_replays_no_removed_text(repository, overrides, tmp_path):
    first_run = run(repository.root, overrides, recipe="localize-laptop", out=tmp_path / "first", until="train")
    assert "compute_refund" in read_stage_text(first_run, "history")
    repository.commit_files("Withdraw most of it", {"shop/money.py": FILES["shop/money.py"].replace("below", "under")})
    second_run = run(repository.root, earlier=first_run, out=tmp_path / "second", until="datagen")
    for name in ("replay-commits", "replay-history"):
        assert "compute_coupon" in read_stage_text(second_run, name)
    for path in second_run.glob("stages/*/rows.jsonl"):
        assert "refund" not in path.read_text() and "below zero" not in path.read_text()


def test_teacher_rewrites_messages_unless_it_names_the_file(repository, overrides, server):
    issue = "Title: Totals are wrong\nI expected one sum for my order and I got quite another one."
    server.script = lambda body: f"{issue} See cart.py" if "a coupon" in body["messages"][0]["content"] else issue
    overrides = [*overrides, *server.get_overrides("teacher"), "rl.mix.history=1", "data.history.faults=0"]
    questions = [task.question for task in create_builder(repository.root, overrides).generate_rows("tasks-history")]
    assert questions == [issue.removeprefix("Title: ")] * 7 + ["Support a coupon in compute_coupon"]
    assert "Quillfeather" not in json.dumps(server.requests)


def test_tracebacks_follow_calls_and_blame_the_faulty_function(tmp_path):
    index = SymbolIndex(load_corpus(write_files(tmp_path / "shop", FILES)))
    tasks = [task for seed in range(6) for task in build_traceback_tasks(index, seed)]
    assert {(task.question.partition("\n")[0], *task.functions) for task in tasks} == {
        ("ValueError: The amount ... is below zero", "shop/money.py:round_cents"),
        ("TypeError: round_cents() missing 1 required positional argument: 'amount'", "shop/cart.py:get_total"),
    }
    frames = 'line 5, in get_total\n    return round_cents(sum(prices))\n  File "shop/money.py", line 3, in round_cents'
    assert any(frames in task.question for task in tasks)


@pytest.mark.skipif(not sandbox.is_available(), reason="bubblewrap is unavailable")
def test_mutant_is_reported_by_a_test_that_passed_before(tmp_path):
    index = SymbolIndex(load_corpus(write_files(tmp_path / "store", FILES)))
    corpus_sandbox = sandbox.Sandbox(SandboxConfig(python=sys.executable, timeout_seconds=120), index.corpus)
    tasks = build_failing_test_tasks(index, corpus_sandbox, 5, 0, Counter())
    assert sorted(task.functions[0] for task in tasks) == ["shop/cart.py:get_total", "shop/money.py:round_cents"]
    for task in tasks:
        assert task.question.startswith("test_total fails with ")
        assert 'File "tests/test_cart.py", line 10, in test_total' in task.question
        assert "/corpus" not in task.question and "return None" not in task.question
