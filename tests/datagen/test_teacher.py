import json
import signal
import threading
import time
from collections import Counter

import pytest
from support.models import ScriptedChatClient
from support.projects import (
    SHOP,
    build_small_overrides,
    get_shared_path,
    read_jsonl_rows,
    run_cli_and_signal,
    write_files,
    write_jsonl_file,
    write_prompts_file,
)
from support.server import build_completion

from studyhall.core.errors import StudyError
from studyhall.core.hashing import compute_hash
from studyhall.datagen.contamination import ContaminationFilter
from studyhall.datagen.filters import filter_qa_pairs
from studyhall.datagen.public_data import iter_general_prompts, load_mbpp_problems
from studyhall.datagen.splits import FactSplits
from studyhall.environments.task import Task
from studyhall.launch.pipeline import run
from studyhall.recipes.data import AstDataConfig


def build_pair_reply(body):
    return json.dumps([{"question": f"Why {compute_hash(body)} {compute_hash(body, 1)}?", "answer": "It rounds."}])


@pytest.fixture
def overrides(tiny, server):
    server.script = build_pair_reply
    return build_small_overrides(
        tiny["llama"],
        *server.get_overrides("teacher"),
        "sft.mix.practice=0",
        "sft.mix.teacher=1",
        "data.teacher.pairs_per_call=1",
    )


def read_teacher_rows(directory):
    return [row for row in read_jsonl_rows(directory / "data/qa.jsonl") if row["question"].startswith("Why")]


def test_the_teacher_sees_callers_and_tests_but_no_secret_and_its_key_reaches_no_file(
    overrides, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEACHER_KEY", "key-of-the-teacher")
    corpus = write_files(
        tmp_path / "shop",
        SHOP | {"cart.py": SHOP["cart.py"].replace('currency = "EUR"', 'password = "hunter2-hunter2"')},
    )
    directory = run(
        corpus,
        [*overrides, "data.teacher.pairs=30", "teacher.api_key_env=TEACHER_KEY"],
        recipe="facts-laptop",
        out=tmp_path / "run",
        until="datagen",
    )
    cart_prompt = next(text for body in server.requests if "about `Cart`" in (text := body["messages"][0]["content"]))
    assert "def empty(self)" in cart_prompt
    assert "def test_add" in cart_prompt
    assert server.headers[0]["Authorization"] == "Bearer key-of-the-teacher"
    stored_bytes = b"".join(
        file.read_bytes()
        for file in tmp_path.parent.rglob("*")
        if file.is_file() and ("cache" in str(file) or directory in file.parents)
    )
    assert b"key-of-the-teacher" not in stored_bytes
    assert "hunter2" not in json.dumps(server.requests) + stored_bytes.decode(errors="replace")
    assert len({row["kind"] for row in read_teacher_rows(directory)}) == 4


def test_invalid_replies_are_retried_and_never_become_rows(overrides, server, project, tmp_path):
    faults = [
        (429, {}),
        (500, {}),
        build_completion(None, "length", reasoning="..."),
        build_completion('[{"question": "Why cut?", "answer": "It', "length"),
        "Sure!",
        "slow",
    ]
    faults_by_prompt = {}

    def script(body):
        prompt = body["messages"][0]["content"]
        if prompt not in faults_by_prompt:
            faults_by_prompt[prompt] = fault = faults[len(faults_by_prompt) % len(faults)]
            if fault == "slow":
                time.sleep(1.5)
            return fault
        return f"Here you are:\n```json\n{build_pair_reply(body)}\n```"

    server.script = script
    rows = read_teacher_rows(
        run(
            project,
            [*overrides, "data.teacher.pairs=12", "teacher.timeout_seconds=1"],
            recipe="facts-laptop",
            out=tmp_path,
            until="datagen",
        )
    )
    assert [row["answer"] for row in rows] == ["It rounds."] * 12


def test_only_failed_requests_are_repeated(overrides, server, project, tmp_path):
    server.script = lambda body: (500, {}) if "about `Cart`" in str(body) else build_pair_reply(body)
    with pytest.raises(StudyError, match="1 teacher calls have no reply"):
        run(project, [*overrides, "data.teacher.pairs=8"], recipe="facts-laptop", out=tmp_path, until="datagen")
    server.script, server.requests = build_pair_reply, []
    assert (
        len(
            read_teacher_rows(
                run(project, [*overrides, "data.teacher.pairs=8"], recipe="facts-laptop", out=tmp_path, until="datagen")
            )
        )
        == 8
    )
    assert len(server.requests) == 1


def test_no_completed_request_is_repeated_after_sigkill(overrides, server, project, tmp_path):
    release_event, overrides = threading.Event(), [*overrides, "data.teacher.pairs=20", "teacher.concurrency=1"]
    server.script = lambda body: (len(server.requests) <= 10 or release_event.wait()) and build_pair_reply(body)
    run_cli_and_signal(
        lambda: len(server.requests) == 11,
        signal.SIGKILL,
        "datagen",
        project,
        "--recipe=facts-laptop",
        "--out",
        tmp_path,
        *overrides,
    )
    release_event.set()
    assert len(read_teacher_rows(run(project, overrides, recipe="facts-laptop", out=tmp_path, until="datagen"))) == 20
    assert len(server.requests) == 21


def test_requests_reach_the_configured_concurrency(overrides, server, project, tmp_path):
    barrier = threading.Barrier(64, timeout=30)
    server.script = lambda body: barrier.wait() >= 0 and build_pair_reply(body)
    run(
        project,
        [*overrides, "data.teacher.pairs=128", "teacher.concurrency=64"],
        recipe="facts-laptop",
        out=tmp_path,
        until="datagen",
    )
    assert len(server.requests) == 128


def test_token_budget_is_estimated_and_enforced(overrides, server, project, tmp_path, capsys):
    overrides = [
        *overrides,
        "data.teacher.pairs=100",
        "data.teacher.token_budget=4000",
        "teacher.sampling.max_tokens=100",
    ]
    run(project, overrides, recipe="facts-laptop", out=tmp_path, until="datagen", dry_run=True)
    assert "100 calls, about" in capsys.readouterr().out
    assert not server.requests
    run(project, overrides, recipe="facts-laptop", out=tmp_path, until="datagen")
    assert 2000 < 120 * len(server.requests) <= 4000


def test_no_usable_pair_is_an_error_that_shows_a_reply(overrides, server, project, tmp_path):
    server.script = lambda body: "I would rather not."
    with pytest.raises(StudyError, match=r"(?s)2 reply not in JSON.*I would rather not"):
        run(project, [*overrides, "data.teacher.pairs=2"], recipe="facts-laptop", out=tmp_path, until="datagen")


def test_student_answers_with_the_source_in_its_context(overrides, project, tmp_path, monkeypatch):
    from studyhall.inference.clients.factory import ChatClientFactory
    from studyhall.models.chat.messages import create_assistant_message

    student = ScriptedChatClient(lambda *_: create_assistant_message("From the student.", "It thought."))
    monkeypatch.setattr(ChatClientFactory, "create_policy_client", lambda *_, **__: student)
    rows = read_teacher_rows(
        run(
            project,
            [*overrides, "data.teacher.pairs=2", "data.teacher.answered_by=student"],
            recipe="facts-laptop",
            out=tmp_path,
            until="datagen",
        )
    )
    assert {(row["answer"], row["reasoning"]) for row in rows} == {("From the student.", "It thought.")}
    assert "def round_cents" in student.received_requests[0][0][0].content


def test_the_output_loads_with_datasets_and_trains_in_stock_trl(overrides, tiny, project, tmp_path):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    data = (
        run(project, [*overrides, "data.teacher.pairs=4"], recipe="facts-laptop", out=tmp_path / "run", until="datagen")
        / "data"
    )
    pairs, chats = (
        load_dataset("json", data_files=str(data / name), cache_dir=tmp_path)["train"]
        for name in ("qa.jsonl", "messages.jsonl")
    )
    card = json.loads((data / "card.json").read_text())
    assert len(pairs) == len(chats) == sum(kind["pairs"] for kind in card["kinds"].values())
    assert card["yield"]["teacher"] == {"kept": 4}
    args = SFTConfig(str(tmp_path / "trl"), max_steps=1, use_cpu=True, bf16=False, report_to="none", save_strategy="no")
    assert SFTTrainer(tiny["llama"], args, train_dataset=chats).train().training_loss > 0


def test_each_filter_rejects_its_case(index):
    splits, filter_counts = FactSplits(index, AstDataConfig(), 2, len), Counter()
    gold = "one two three four five six seven eight nine ten eleven twelve thirteen"
    cases = {
        "kept": ("How do I add an item to a shop cart?", "```python\nimport shop\nshop.Cart().add(1)\n```"),
        "near-duplicate": ("How do I add an item to the shop cart?", "x"),
        "leans on unseen context": ("What does the code above return?", "x"),
        "masked value": ("Which password?", "It is <masked>."),
        "code doesn't parse": ("How to total?", "```python\ntotal(\n```"),
        "invented API": ("How to pay?", "```python\nfrom shop import pay\n```"),
        "names a kept-out symbol": ("Which tax?", min(splits.held_out_names)),
        "overlaps the exam": ("Count?", f"Well, {gold}."),
    }
    pairs = [Task(id=name, question=question, answer=answer, symbol="s") for name, (question, answer) in cases.items()]
    contamination = ContaminationFilter(
        [Task(id="e", question="Something else?", answer=gold)], splits.mentions_held_out_symbol
    )
    assert [
        task.id for task in contamination.filter_rows(filter_qa_pairs(pairs, index, filter_counts), filter_counts)
    ] == ["kept"]
    assert filter_counts == dict.fromkeys(cases, 1)


def test_mbpp_splits_have_the_standard_sizes():
    assert [len(load_mbpp_problems(str(get_shared_path("mbpp/mbpp.jsonl")), split)) for split in ("train", "test")] == [
        374,
        500,
    ]


def test_general_prompts_are_distinct_and_exclude_the_held_out_split(tmp_path):
    from datasets import Dataset

    tulu = write_prompts_file(tmp_path)
    thoughts = [
        {"conversations": [{"from": "human", "value": row["messages"][0]["content"]}]} for row in read_jsonl_rows(tulu)
    ] * 2
    Dataset.from_list(thoughts).to_parquet(tmp_path / "thoughts.parquet")
    held_out_prompts = set(iter_general_prompts("tulu3", str(tulu), held_out=True))
    for file in (write_jsonl_file(tmp_path / "thoughts.jsonl", thoughts), tmp_path / "thoughts.parquet"):
        train_prompts = list(iter_general_prompts("openthoughts", str(file)))
        assert held_out_prompts
        assert len(train_prompts) + len(held_out_prompts) == len(held_out_prompts.union(train_prompts)) == 80
