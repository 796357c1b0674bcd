import json
import re

import pytest
from safetensors.torch import load_file
from support.projects import SHOP, build_small_overrides, read_jsonl_rows, run_cli, write_files

from studyhall.core.errors import StudyError
from studyhall.launch.finished_runs import ask
from studyhall.launch.pipeline import evaluate, run

UPDATED_SHOP = SHOP | {
    "money.py": SHOP["money.py"].replace('"nearest"', '"upward"') + "\n\ndef split_bill(guests=2): ...\n"
}


def read_source_rows(directory, source):
    return read_jsonl_rows(
        directory / json.loads((directory / "manifest.json").read_text())["material"][source] / "rows.jsonl"
    )


def generate_qa_pair(body):
    title = re.search(r"might ask about (.+)\.", body["messages"][0]["content"])[1]
    return json.dumps([{"question": f"How does {title} behave?", "answer": "Well."}])


@pytest.fixture
def first_run(tiny, tmp_path, server):
    server.script = generate_qa_pair
    extra_overrides = (
        "sft.max_steps=8",
        "sft.mix.code=1",
        "sft.mix.teacher=1",
        "data.teacher.pairs=30",
        "data.teacher.pairs_per_call=1",
    )
    overrides = build_small_overrides(
        tiny["llama"],
        *extra_overrides,
        "sft.learning_rate=1e-4",
        "data.ast.token_budget=null",
        *server.get_overrides("teacher"),
    )
    return run(write_files(tmp_path / "shop", SHOP), overrides, recipe="facts-laptop", out=tmp_path / "first")


def test_only_changed_data_is_generated_and_no_stale_row_is_replayed(first_run, tmp_path, server):
    initial_request_count, weights = len(server.requests), load_file(first_run / "adapter/adapter_model.safetensors")
    second_run = run(write_files(tmp_path / "shop-2", UPDATED_SHOP), earlier=first_run, out=tmp_path / "second")
    assert {
        (row["symbol"].split(".")[-1], row["answer"])
        for row in read_source_rows(second_run, "ast")
        if row["kind"] == "default"
    } - {("split_bill", "2")} == {("round_cents", '"upward"')}
    assert [row["path"] for row in read_source_rows(second_run, "code")] == ["money.py"]
    assert {row["path"] for row in read_source_rows(second_run, "replay-code")} == {
        "__init__.py",
        "cart.py",
        "tax.py",
        "tests/test_cart.py",
    }
    assert all("about `round_cents`" in str(request) for request in server.requests[initial_request_count:])
    assert [row["symbol"] for row in read_source_rows(second_run, "teacher")] == ["shop.money.round_cents"]
    assert "shop.money.round_cents" not in {row["symbol"] for row in read_source_rows(second_run, "replay-teacher")}
    assert '"nearest"' in {row["answer"] for row in read_source_rows(first_run, "ast")} - {
        row["answer"] for row in read_source_rows(second_run, "replay-ast")
    }

    assert read_source_rows(second_run, "replay-practice")
    assert "nearest" not in json.dumps(
        [read_source_rows(second_run, f"replay-{source}") for source in ("ast", "practice", "code")]
    )

    steps = [row for row in read_jsonl_rows(second_run / "metrics.jsonl") if row["stage"] == "sft"]
    assert len(steps) == 3
    assert any(key.startswith("loss/replay-") for row in steps for key in row)
    continued_weights = load_file(second_run / "adapter/adapter_model.safetensors")
    assert all(0 < (continued_weights[key] - weight).abs().max() < 3e-4 for key, weight in weights.items())

    exam = read_jsonl_rows(second_run / "exam.jsonl")
    assert {task["part"] for task in exam} == {"studied", "changed", "kept-out"}
    training_text = "".join(file.read_text() for file in tmp_path.glob("*/stages/*/rows.jsonl"))
    assert not [task for task in exam if task["part"] == "kept-out" and task["symbol"].split(".")[-1] in training_text]
    assert json.loads((second_run / "results.json").read_text())["caveats"] == []

    third_run = run(
        write_files(tmp_path / "shop-3", UPDATED_SHOP | {"late.py": "def late(a=1): ...\n"}),
        earlier=second_run,
        until="train",
        out=tmp_path / "third",
    )
    assert {'"upward"', "OverflowError"} <= {row["answer"] for row in read_source_rows(third_run, "replay-ast")}


def test_run_directory_as_corpus_starts_a_restudy_in_a_new_directory(first_run, tmp_path, capsys):
    with pytest.raises(StudyError, match="nothing to study again"):
        run(first_run, out=tmp_path / "same")
    write_files(tmp_path / "shop", UPDATED_SHOP)
    ask(first_run, "Where is `Cart`?")
    assert "differs from the one that the adapter was trained on" in capsys.readouterr().err
    results = json.loads(
        (evaluate(tmp_path / "shop", adapters=[first_run], out=tmp_path / "exam") / "results.json").read_text()
    )
    assert "another version" in results["caveats"][0]
    with pytest.raises(StudyError, match="other data or settings"):
        run(first_run, out=first_run)
    assert run_cli("train", first_run, cwd=tmp_path).returncode == 0
    assert (tmp_path / "checkpoints/shop-facts-laptop/adapter").is_dir()


def test_stage_without_new_data_is_skipped(tiny, tmp_path):
    overrides = build_small_overrides(
        tiny["llama"], "rl.max_steps=1", "rl.batch_size=1", "rl.samples=2", "rl.max_tokens=2"
    )
    first_run = run(
        write_files(tmp_path / "shop", SHOP), overrides, recipe="facts-laptop", out=tmp_path / "first", until="train"
    )
    second_run = run(
        write_files(tmp_path / "shop", {"README.md": "# Shop\n"}), earlier=first_run, out=tmp_path / "second"
    )
    assert {row["stage"] for row in read_jsonl_rows(second_run / "metrics.jsonl")} == {"sft", "exam"}
    assert json.loads((second_run / "results.json").read_text())["caveats"] == []
