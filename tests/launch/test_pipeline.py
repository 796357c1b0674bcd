import json
import re
import subprocess
import sys

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support.projects import (
    SHOP,
    build_small_overrides,
    get_shared_path,
    read_jsonl_rows,
    run_cli,
    write_files,
    write_jsonl_file,
    write_prompts_file,
)
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from studyhall.core.errors import StudyError
from studyhall.core.run_directory import lock_output_directory
from studyhall.launch.finished_runs import ask, export, report
from studyhall.launch.pipeline import evaluate, run
from studyhall.launch.sweeps import read_grid, sweep
from studyhall.models.pretrained import PretrainedModelRef

DOCUMENTED_FILES = (
    "config.yaml manifest.json data/qa.jsonl adapter/README.md metrics.jsonl episodes.jsonl report.html frontier.png"
)


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def load_adapter_weights(directory):
    return load_file(directory / "adapter/adapter_model.safetensors")


@pytest.fixture(scope="module")
def finished_run(tiny, project, tmp_path_factory):
    return run(
        project,
        build_small_overrides(tiny["llama"]),
        recipe="facts-laptop",
        out=tmp_path_factory.mktemp("runs") / "first",
    )


def test_run_directory_has_documented_files(finished_run):
    assert all((finished_run / name).stat().st_size for name in DOCUMENTED_FILES.split())
    arms = read_results(finished_run)["arms"]
    assert list(arms) == ["base", "adapter"]
    assert arms["adapter"]["study_flops"] > arms["base"]["study_flops"] == 0
    assert 1 <= arms["adapter"]["points"]["k5"]["generated_tokens"] <= 6 * 7
    assert {"question", "answer", "kind", "symbol", "source"} <= set(read_jsonl_rows(finished_run / "data/qa.jsonl")[0])
    assert len(read_jsonl_rows(finished_run / "episodes.jsonl")) == 2 * 2 * 6
    assert not list(finished_run.rglob("*.bin")) + list(finished_run.rglob("*.pt"))


def test_no_exam_question_or_held_out_symbol_reaches_training_data(finished_run):
    training_text = "".join(file.read_text() for file in finished_run.glob("stages/*/rows.jsonl"))
    exam = read_jsonl_rows(finished_run / "exam.jsonl")
    assert {task["part"] for task in exam} == {"studied", "kept-out"}
    for task in exam:
        assert json.dumps(task["question"])[1:-1] not in training_text
        assert bool(re.search(rf"\b{task['symbol'].split('.')[-1]}\b", training_text)) == (task["part"] == "studied")


def test_rerun_loads_no_model(finished_run, tiny, project):
    before = read_results(finished_run)
    code = "import sys; from studyhall.launch.pipeline import run; "
    code += f"run({str(project)!r}, {build_small_overrides(tiny['llama'])}, "
    code += f"recipe='facts-laptop', out={str(finished_run)!r}); "
    code += "print('torch' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "False\n", result.stderr
    assert read_results(finished_run) == before


def test_changed_inputs_never_overwrite_a_finished_adapter(finished_run, tiny, project, tmp_path, monkeypatch):
    before = (finished_run / "config.yaml").read_text()
    changed_corpus = write_files(tmp_path / "shop", SHOP | {"new.py": "def added_later(): ...\n"})
    for corpus, extra_overrides in ((project, ["sft.learning_rate=0.1"]), (changed_corpus, [])):
        with pytest.raises(StudyError, match="other data or settings"):
            run(corpus, build_small_overrides(tiny["llama"], *extra_overrides), recipe="facts-laptop", out=finished_run)
    assert (finished_run / "config.yaml").read_text() == before
    monkeypatch.chdir(tmp_path)
    directories = [
        run(project, build_small_overrides(tiny["llama"], f"seed={seed}"), recipe="facts-laptop", until="train")
        for seed in (0, 1, 0)
    ]
    assert directories[0] == directories[2] != directories[1]


def test_a_dry_run_writes_nothing_and_loads_no_weights(tiny, project, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(PretrainedModelRef, "load_model")
    run(project, [f"model={tiny['llama']}"], dry_run=True)
    output = capsys.readouterr()
    assert "Using the laptop recipe" in output.err and "history: skipped" in output.err
    run(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", dry_run=True)
    output = capsys.readouterr()
    assert "supervised tokens" in output.out
    assert "⟦Action: grep(" in output.out
    assert not list(tmp_path.iterdir())


def test_ask_eval_and_report_work_from_run_directories(finished_run, tiny, project, tmp_path):
    assert ask(finished_run, "Where is `Cart` defined?").generated_tokens > 0
    second_run = run(
        project,
        build_small_overrides(tiny["llama"], "seed=0", "sft.max_steps=2"),
        recipe="facts-laptop",
        out=tmp_path / "second",
    )
    joint_results = read_results(evaluate(project, adapters=[finished_run, second_run], out=tmp_path / "both"))
    assert list(joint_results["arms"]) == ["base", "first", "second"]
    assert joint_results["caveats"] == []
    combined = read_results(report([finished_run, second_run], tmp_path / "combined").parent)
    assert {name: arm["expertise"] for name, arm in combined["arms"].items()} == {
        name: arm["expertise"] for name, arm in joint_results["arms"].items()
    }
    base_only_run = evaluate(
        project, build_small_overrides(tiny["llama"], "eval.questions=2"), recipe="facts-laptop", out=tmp_path / "alone"
    )
    assert list(read_results(base_only_run)["arms"]) == ["base"]
    with pytest.raises(StudyError, match="differ in exam"):
        report([finished_run, base_only_run], tmp_path / "unlike")


def test_exam_inside_the_corpus_is_excluded_from_tools_and_training(tiny, tmp_path):
    corpus = write_files(tmp_path / "shop", SHOP)
    exam = write_jsonl_file(
        corpus / "exam.jsonl", [{"id": 1, "question": "Where is `Cart` defined?", "answer": "zanzibar"}]
    )
    extra_overrides = f"eval.exam={exam}", "sft.mix.code=1", "data.ast.wordings=10"
    directory = run(
        corpus,
        build_small_overrides(tiny["llama"], *extra_overrides),
        recipe="facts-laptop",
        out=tmp_path / "run",
        until="datagen",
    )
    training_text = "".join(file.read_text() for file in directory.glob("stages/*/rows.jsonl"))
    assert "Which file defines `Cart`?" in training_text
    assert "zanzibar" not in training_text
    assert "Where is `Cart` defined?" not in training_text


@pytest.mark.parametrize("name", ["qwen", "qwen-multimodal"])
@pytest.mark.parametrize("recipe", ["cpt-code", "cpt-doc", "sft", "sft-opd", "cpt-opd"])
def test_each_recipe_trains_every_layer_of_qwen(tiny, project, tmp_path, server, name, recipe):
    server.script = lambda body: json.dumps(
        [{"question": f"What does call {len(server.requests)} round?", "answer": "Cents."}]
    )
    prompts, stages = write_prompts_file(tmp_path), recipe.split("-")
    size_overrides = [
        f"{stage}.{key}=2" for stage in ("cpt", "sft", "opd") if stage in stages for key in ("max_steps", "batch_size")
    ]
    if "opd" in stages:
        size_overrides += ["opd.max_tokens=5", "opd.samples=2", "opd.prompts=20"]
    data_overrides = [
        f"datasets.mbpp={get_shared_path('mbpp/mbpp.jsonl')}",
        f"datasets.tulu3={prompts}",
        f"datasets.openthoughts={prompts}",
    ]
    data_overrides += [
        "data.teacher.pairs=10",
        "data.teacher.answered_by=teacher",
        "data.practice.episodes=4",
        "retention.prompts=2",
        "retention.max_tokens=4",
    ]
    # A random model writes no usable trace, so MBPP enters as prompts only.
    data_overrides += [f"{stage}.mix.mbpp=0" for stage in ("cpt", "sft") if stage in stages]
    overrides = [
        f"model={tiny[name]}",
        "lora.rank=4",
        *size_overrides,
        *data_overrides,
        *server.get_overrides("teacher"),
    ]
    directory = run(project, overrides, recipe=recipe, out=tmp_path / "run", until="train")

    trained_keys = {key for key, weight in load_adapter_weights(directory).items() if "lora_B" in key and weight.any()}
    assert len(trained_keys) == 3 * 3 + 4 + 2 * 5
    retention = json.loads((directory / "manifest.json").read_text())["retention"]
    assert retention["base"]["kl"] == 0 < retention[stages[0]]["kl"]


def test_exports_match_the_model_class_that_vllm_loads(tiny, project, tmp_path):
    base, ids = tiny["qwen-multimodal"], torch.tensor([list(range(30, 60))])
    directory = run(
        project,
        build_small_overrides(base, "lora.rank=20", "sft.learning_rate=0.02"),
        recipe="facts-laptop",
        out=tmp_path / "run",
        until="train",
    )
    text_model = AutoModelForCausalLM.from_pretrained(base, use_kernels=False)
    base_logits = text_model(ids).logits
    expected = PeftModel.from_pretrained(text_model, directory / "adapter")(ids).logits
    assert (expected - base_logits).abs().max() > 0.1

    export_directory, command = export(directory)
    assert all(".language_model.layers." in key for key in load_file(export_directory / "adapter_model.safetensors"))
    assert "--max-lora-rank 32" in command
    multimodal_model = PeftModel.from_pretrained(
        AutoModelForImageTextToText.from_pretrained(base, use_kernels=False), export_directory
    )
    torch.testing.assert_close(multimodal_model(input_ids=ids).logits, expected, atol=1e-3, rtol=0)
    merged = AutoModelForImageTextToText.from_pretrained(export(directory, merged=True)[0], use_kernels=False)
    torch.testing.assert_close(merged(ids).logits, expected, atol=1e-3, rtol=0)
    assert export(directory) == (export_directory, command)


def test_start_from_continues_an_existing_adapter(finished_run, tiny, project, tmp_path):
    extra_overrides = f"lora.start_from={finished_run}", "sft.max_steps=1", "sft.learning_rate=1e-4"
    continued_weights = load_adapter_weights(
        run(
            project,
            build_small_overrides(tiny["llama"], *extra_overrides),
            recipe="facts-laptop",
            out=tmp_path / "run",
            until="train",
        )
    )
    assert all(
        0 < (continued_weights[key] - weight).abs().max() < 2e-4
        for key, weight in load_adapter_weights(finished_run).items()
    )
    with pytest.raises(StudyError, match=r"lora\.rank=4"):
        run(
            project,
            build_small_overrides(tiny["llama"], *extra_overrides, "lora.rank=8"),
            recipe="facts-laptop",
            out=tmp_path / "other",
        )


def test_grid_pairs_keys_and_does_not_split_lists():
    fixed_overrides, cells = read_grid(["lora.rank:lora.alpha=4:8,16:32", "seed=0,1", "eval.budgets=[direct,k5]"])
    assert fixed_overrides == ["eval.budgets=[direct,k5]"]
    assert [cell.name for cell in cells][1:3] == [
        "lora.rank=4,lora.alpha=8,seed=1",
        "lora.rank=16,lora.alpha=32,seed=0",
    ]


def test_a_sweep_shares_stages_survives_a_failure_and_skips_finished_cells(tiny, project, tmp_path):
    grid = [*build_small_overrides(tiny["llama"]), "sft.learning_rate=1e-3,1e38,2e-3"]
    rows = sweep(project, grid, recipe="facts-laptop", out=tmp_path)
    assert [row["state"] for row in rows] == ["done", "failed", "done"]
    assert "not finite" in (tmp_path / "sft.learning_rate=1e38.log").read_text()
    assert [len(list(tmp_path.glob(f"stages/{name}-*"))) for name in ("ast", "practice", "episodes")] == [1, 1, 3]
    assert (tmp_path / "expertise-by-sft.learning_rate.png").exists()
    sweep(project, grid, recipe="facts-laptop", out=tmp_path, cell=0)
    assert "sft: already done" in (tmp_path / "sft.learning_rate=1e-3.log").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lora.rnak=4"], "Did you mean 'lora.rank'"),
        (["lora.rank=-1"], "greater than 0"),
        (["sft.mix={self_study: 0, history: 0, usage: 0, tulu3: 0}"], "all shares are zero"),
        (["eval.exam=nowhere.jsonl"], "does not exist"),
        (["--recipe", "nothing"], "No recipe"),
        (["--engine", "fast"], "engine must be"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(project, tmp_path, arguments, message):
    result = run_cli("run", project, *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_invalid_config_is_rejected_before_writing(tiny, project, tmp_path):
    opd = "opd.mix.mbpp=1", "opd.max_tokens=64"
    for extra_overrides, message in (
        (["eval.arms=[base,cheatshet]"], "Did you mean 'cheatsheet'"),
        ([*opd, f"opd.teacher={tiny['qwen']}"], "a different tokenizer"),
        ([*opd, "sft=null"], "would learn nothing"),
        ([f"model={tmp_path}"], "no config.json"),
    ):
        with pytest.raises(StudyError, match=message):
            run(
                project,
                build_small_overrides(tiny["llama"], *extra_overrides),
                recipe="facts-laptop",
                out=tmp_path / "run",
            )
    assert not list(tmp_path.iterdir())


def test_locked_or_non_empty_output_directory_is_rejected(tiny, project, tmp_path):
    with lock_output_directory(tmp_path / "busy"), pytest.raises(StudyError, match="Another studyhall command"):
        run(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=tmp_path / "busy")
    with pytest.raises(StudyError, match="holds other files"):
        run(
            project,
            build_small_overrides(tiny["llama"]),
            recipe="facts-laptop",
            out=write_files(tmp_path / "mine", {"config.yaml": "mine"}),
        )


def test_cli_imports_no_heavy_library():
    code = "import sys, studyhall.launch.cli; print({'torch', 'pydantic', 'numpy', 'omegaconf'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
