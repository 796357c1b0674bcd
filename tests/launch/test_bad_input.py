"""Each error has one message that names its cause, raised before long-running work where possible."""

import importlib.util
import json
import os
import shutil
import signal
import socket

import pytest
import torch
from safetensors import SafetensorError
from support.models import add_random_adapter, load_float32_model
from support.projects import (
    build_small_overrides,
    read_jsonl_rows,
    run_cli,
    run_cli_and_signal,
    write_files,
    write_jsonl_file,
)

from studyhall.core import io
from studyhall.core.errors import StudyError
from studyhall.core.hardware import Hardware
from studyhall.corpus import file_filter
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.public_data import iter_general_prompts, load_mbpp_problems
from studyhall.launch.pipeline import evaluate, run
from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.schema import CorpusFilter
from studyhall.training.trainers import PackedTrainer


def test_unreachable_judge_or_teacher_is_detected_before_training(tiny, project, tmp_path):
    criterion = {"claim_id": "c1", "claim_type": "core", "weight": 100, "statement": "says so"}
    exam = write_jsonl_file(
        tmp_path / "exam.jsonl", [{"question": "Why?", "gold_answer": "So.", "rubric": [criterion]}]
    )
    # The port is bound but not listening, so no other server can use it.
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}/v1"
        for role, override in (("judge", f"eval.exam={exam}"), ("teacher", "sft.mix.teacher=1")):
            with pytest.raises(StudyError, match=f"Nothing answers at {url}"):
                run(
                    project,
                    build_small_overrides(tiny["llama"], override, f"{role}.model=m", f"{role}.url={url}"),
                    recipe="facts-laptop",
                    out=tmp_path / "run",
                )
    assert not (tmp_path / "run").exists()


def test_unreachable_engine_or_missing_vllm_is_detected_before_training(tiny, project, tmp_path, monkeypatch):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        hardware = Hardware(f"http://127.0.0.1:{unused_socket.getsockname()[1]}/v1")
        override_by_stage = {"eval": "seed=0", "train": "rl.max_steps=1", "datagen": "sft.mix.explanations=1"}
        for until, override in override_by_stage.items():
            with pytest.raises(StudyError, match="Nothing answers at"):
                run(
                    project,
                    build_small_overrides(tiny["llama"], override),
                    recipe="facts-laptop",
                    out=tmp_path / "run",
                    until=until,
                    hardware=hardware,
                )
        run(
            project,
            build_small_overrides(tiny["llama"]),
            recipe="facts-laptop",
            out=tmp_path / "needs-none",
            until="train",
            hardware=hardware,
        )
    assert not (tmp_path / "run").exists()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(StudyError, match="vLLM is not installed"):
        Hardware("vllm")


def test_model_too_large_to_evaluate_is_not_loaded(tiny, project, tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "get_capacity_bytes", lambda _: 1000)
    with pytest.raises(StudyError, match=r"Loading .* needs over"):
        evaluate(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=tmp_path)


def test_run_exceeding_memory_or_disk_is_rejected_before_writing(tiny, project, tmp_path, monkeypatch):
    with pytest.raises(StudyError, match=r"at rank 1000000000 needs over [\d,.]+ GB"):
        run(
            project,
            build_small_overrides(tiny["llama"], "lora.rank=1000000000"),
            recipe="facts-laptop",
            out=tmp_path / "run",
        )
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(StudyError, match="Free disk space"):
        run(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("error", "message"),
    [(SafetensorError("I/O error: No space left on device"), "is full"), (torch.OutOfMemoryError(), "Out of memory")],
)
def test_resource_error_during_training_is_reported_and_resumable(tiny, project, tmp_path, monkeypatch, error, message):
    def raise_error(*_, **__):
        raise error

    with monkeypatch.context() as patch, pytest.raises(StudyError, match=message):
        patch.setattr(PackedTrainer, "save_model", raise_error)
        run(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=tmp_path, until="train")
    assert (
        run(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=tmp_path, until="train")
        / "adapter"
    ).is_dir()


def test_sigint_prints_resume_hint_and_run_resumes(tiny, project, tmp_path):
    overrides = build_small_overrides(tiny["llama"], "sft.max_steps=30", "sft.save_steps=2")
    stderr, exit_code = run_cli_and_signal(
        lambda: any(tmp_path.glob("stages/*/checkpoints/checkpoint-4")),
        signal.SIGINT,
        "train",
        project,
        "--recipe=facts-laptop",
        *overrides,
        "--out",
        tmp_path,
    )
    assert (exit_code, stderr.splitlines()[-1]) == (
        130,
        "Interrupted. Completed work is saved. Rerun the command to resume.",
    )
    assert "Traceback" not in stderr
    steps = [
        row["step"]
        for row in read_jsonl_rows(
            run(project, overrides, recipe="facts-laptop", out=tmp_path, until="train") / "metrics.jsonl"
        )
    ]
    assert steps == list(range(1, 31))


def test_corrupt_adapter_or_wrong_base_model_is_rejected(tiny, project, tmp_path):
    add_random_adapter(load_float32_model(tiny["llama"])).save_pretrained(adapter := tmp_path / "lora")
    config = json.loads((adapter / "adapter_config.json").read_text())
    (adapter / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": "other/model"}))
    with pytest.raises(StudyError, match="was trained on other/model"):
        evaluate(project, adapters=[adapter], recipe="facts-laptop", out=tmp_path / "run")
    weights = adapter / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(StudyError, match="cut off or damaged"):
        evaluate(project, adapters=[adapter], recipe="facts-laptop", out=tmp_path / "run")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [("model.safetensors", "cut", "Can't load the weights"), ("config.json", "[]", "not a model's config")],
)
def test_corrupt_model_is_reported(tiny, project, tmp_path, file, content, message):
    shutil.copytree(tiny["llama"], model := tmp_path / "model")
    (model / file).write_text(content)
    with pytest.raises(StudyError, match=message):
        run(project, build_small_overrides(model), recipe="facts-laptop", out=tmp_path / "run")


@pytest.mark.parametrize("pattern", ["!", "build\\", "[z-a]"])
def test_invalid_pattern_is_ignored_in_gitignore_and_rejected_in_recipe(tmp_path, pattern):
    write_files(tmp_path, {".gitignore": f"{pattern}\nprivate.py\n", "private.py": "x = 1\n", "a.py": "x = 1\n"})
    assert set(load_corpus(tmp_path).documents) == {".gitignore", "a.py"}
    with pytest.raises(StudyError, match=r"is not a \.gitignore pattern"):
        load_corpus(tmp_path, CorpusFilter(exclude=[pattern]))


def test_output_that_the_terminal_cannot_encode_is_escaped(tiny, project):
    result = run_cli(
        "train",
        project,
        *build_small_overrides(tiny["llama"]),
        "--recipe=facts-laptop",
        "--recipe=facts-laptop",
        "--dry-run",
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert (result.returncode, "\\u27e6" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_FILES", "over 2 files"), ("MAX_CORPUS_CHARS", "over 2 characters")]
)
def test_corpus_over_size_limit_is_rejected(project, tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(file_filter, limit, 2)
    for corpus in (project, write_jsonl_file(tmp_path / "documents.jsonl", [{"text": "x"}] * 3)):
        with pytest.raises(StudyError, match=message):
            load_corpus(corpus)


@pytest.mark.parametrize(
    "row", [{"text": "x"}, {"messages": "Hi"}, {"messages": ["Hi"]}, {"messages": [{"role": "user", "content": [1]}]}]
)
def test_dataset_with_wrong_schema_is_reported(tmp_path, row):
    file = str(write_jsonl_file(tmp_path / "rows.jsonl", [row | {"task_id": "Mbpp/700"}]))
    with pytest.raises(StudyError, match="needs `messages`"):
        list(iter_general_prompts("tulu3", file))
    with pytest.raises(StudyError, match="is not MBPP"):
        load_mbpp_problems(file, "train")


def test_deep_nesting_is_skipped_or_rejected(tmp_path, monkeypatch):
    sources = {
        "d/" * 101 + "a.py": "x = 1\n",
        "deep.py": "x = " + "(\n" * 5000 + ")\n" * 5000,
        "deep.ipynb": "[" * 10**5,
    }
    sources["classes.ts"] = "".join(f"namespace N{n} {{ class C{n} {{\nm() {{\n" for n in range(1500)) + "}}}\n" * 1500
    corpus = load_corpus(write_files(tmp_path / "corpus", sources))
    assert set(corpus.skipped.values()) == {"nested too deeply", "broken notebook"}
    assert "x" in SymbolIndex(corpus).by_name

    (tmp_path / "deep.jsonl").write_text("[" * 10**5)
    with pytest.raises(StudyError, match="nested too deeply"):
        load_corpus(tmp_path / "deep.jsonl")
    monkeypatch.setattr(io, "MAX_LINE_CHARS", 100)
    with pytest.raises(StudyError, match="line 1 has over 100 characters"):
        load_corpus(tmp_path / "deep.jsonl")

    alias_bomb = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    for text in (alias_bomb, "a: " + "[" * 5000 + "]" * 5000):
        (tmp_path / "recipe.yaml").write_text(text)
        with pytest.raises(RecipeError):
            load_recipe(tmp_path / "recipe.yaml")
