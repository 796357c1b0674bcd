"""The practice recipe's stages, checkpoint selection and the placebo arm, on tiny random models."""

import json
import re

import pytest
from safetensors.torch import load_file
from support.projects import SHOP, build_small_overrides, read_jsonl_rows, write_files, write_prompts_file

from studyhall.core.errors import StudyError
from studyhall.environments.base import Score
from studyhall.environments.training import TrainingEnvironment
from studyhall.inference.clients.base import EngineChatClient
from studyhall.launch.pipeline import evaluate, run
from studyhall.launch.stages import selection
from studyhall.models.lora.adapter import compute_adapter_hash

# A random model writes no usable how-to question, so there are no such tasks.
SIZE_OVERRIDES = """data.self_study.passages=2 data.self_study.questions=1 data.self_study.held_out=0
data.own.mix.self_study=0
rl.mix.self_study=0 data.history.pairs=4 data.history.episodes=2
lora.rank=4 data.ast.token_budget=900 data.practice.episodes=6 data.explanations.count=4
data.tulu3.prompts=3 data.own.tasks=4 data.own.samples=2 sft.max_steps=2 sft.batch_size=8
opd.max_steps=2 opd.batch_size=4 opd.prompts=20
opd.max_tokens=5 opd.prompt_tokens=8000 rl.max_steps=2 rl.batch_size=2 rl.samples=3 rl.max_tokens=6 eval.questions=3
selection.questions=2 selection.snapshots=1 retention.prompts=2 retention.max_tokens=4 harness.sampling.max_tokens=6
data.explanations.max_tokens=6 data.tulu3.max_tokens=6 eval.rollouts=1 eval.notes_tokens=60""".split()  # noqa: SIM905


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


@pytest.fixture
def successful_rollouts(monkeypatch):
    """Report every reply as complete and some episodes as correct, since a random model achieves neither."""
    original_generate_reply = EngineChatClient.generate_reply

    async def generate_complete_reply(self, messages, tools, seed):
        response = await original_generate_reply(self, messages, tools, seed)
        message = response.message.model_copy(update={"content": f"Answer: n{seed}.", "reasoning": "Let me think."})
        return response.model_copy(update={"message": message, "cut_off": False})

    async def score_rollout(self, task, rollout):
        return Score(int(rollout.episode.answer[-2]) % 2, "pass", read_source=True)

    monkeypatch.setattr(EngineChatClient, "generate_reply", generate_complete_reply)
    monkeypatch.setattr(TrainingEnvironment, "score_rollout", score_rollout)


@pytest.mark.parametrize("name", ["qwen", "qwen-multimodal"])
def test_each_source_trains_a_thinking_model_and_includes_reasoning(tiny, project, tmp_path, successful_rollouts, name):
    overrides = [f"model={tiny[name]}", *SIZE_OVERRIDES, f"datasets.tulu3={write_prompts_file(tmp_path)}"]
    directory = run(project, overrides, recipe="practice", out=tmp_path / "run")
    steps = read_jsonl_rows(directory / "metrics.jsonl")
    trained_on = {(row["stage"], key[5:]) for row in steps for key in row if key.startswith("loss/")}
    assert {source for stage, source in trained_on if stage == "sft2"} == {
        "self_study",
        "history",
        "ast",
        "explanations",
        "practice",
        "own",
        "tulu3",
    }
    assert {("opd", "with_source"), ("opd", "with_notes"), ("opd", "tulu3"), ("rl", "practice")} <= trained_on
    assert all(row["grad_norm"] > 0 and 0 < row["reward"] < 1.4 for row in steps if row["stage"] == "rl")
    weights = load_file(directory / "adapter/adapter_model.safetensors")
    assert all(weight.any() for weight in weights.values())

    assert all(row["reasoning"] for row in read_jsonl_rows(directory / "data/qa.jsonl"))
    assert len(list(directory.glob("stages/own-sft*/rows.jsonl"))) == 2
    training_text = "".join(file.read_text() for file in directory.glob("stages/*/rows.jsonl"))
    for task in read_jsonl_rows(directory / "exam.jsonl"):
        assert json.dumps(task["question"])[1:-1] not in training_text
        assert task["part"] == "studied" or not re.search(rf"\b{task['symbol'].split('.')[-1]}\b", training_text)
    assert list(read_manifest(directory)["selection"]["expertise"])[-3:] == ["opd", "rl@1", "rl"]


def test_rl_without_correct_episodes_leaves_the_adapter_unchanged(tiny, project, tmp_path):
    extra_overrides = "rl.max_steps=1", "rl.batch_size=2", "rl.samples=2", "rl.max_tokens=3"
    directory = run(
        project,
        build_small_overrides(tiny["llama"], *extra_overrides),
        recipe="facts-laptop",
        out=tmp_path,
        until="train",
    )
    assert compute_adapter_hash(directory / "adapter") == compute_adapter_hash(
        next(directory.glob("stages/sft-*/adapter"))
    )


def test_teacher_rubric_tasks_are_graded_by_the_judge_in_rl(tiny, project, tmp_path, server, monkeypatch):
    original_generate_reply = EngineChatClient.generate_reply

    async def reply_without_truncation(self, messages, tools, seed):
        return (await original_generate_reply(self, messages, tools, seed)).model_copy(update={"cut_off": False})

    monkeypatch.setattr(EngineChatClient, "generate_reply", reply_without_truncation)

    def respond_as_teacher_or_judge(body):
        text = body["messages"][0]["content"]
        if verdict_keys := re.findall(r"verdict_\w+", text):
            is_gold = "It rounds." in text.partition("meets no claim.\n")[2].partition("\n")[0]
            return json.dumps({verdict_keys[-1]: dict.fromkeys(["c1", "c2"], int(is_gold or len(server.requests) % 2))})
        path, line = re.search(r'path="(.+)">\n(\d+)', text).groups()
        criterion = {
            "statement": "says so",
            "core": True,
            "weight": 50,
            "path": path,
            "start_line": int(line),
            "end_line": int(line),
        }
        return json.dumps(
            {"question": f"Why is price {len(text)} off?", "answer": "It rounds.", "claims": [criterion, criterion]}
        )

    server.script = respond_as_teacher_or_judge
    extra_overrides = [
        "rl.max_steps=1",
        "rl.batch_size=4",
        "rl.samples=2",
        "rl.mix.practice=0",
        "rl.mix.teacher=1",
        "rl.max_tokens=6",
    ]
    extra_overrides += ["data.tasks.teacher=4", "data.tasks.budgets=[direct]", *server.get_overrides("teacher")]
    directory = run(
        project,
        build_small_overrides(tiny["llama"], *extra_overrides),
        recipe="facts-laptop",
        out=tmp_path / "run",
        until="train",
    )
    tasks = read_jsonl_rows(next(directory.glob("stages/tasks-teacher-*/rows.jsonl")))
    assert all(len(task["rubric"]) == 2 for task in tasks)
    assert sum("verdict_" in str(request) for request in server.requests) > len(tasks) > 0
    with pytest.raises(StudyError, match="needs a url"):
        run(
            project,
            build_small_overrides(tiny["llama"], *extra_overrides, "teacher.url=null"),
            recipe="facts-laptop",
            out=tmp_path / "other",
        )


def test_checkpoint_with_best_validation_score_is_published(tiny, project, tmp_path, monkeypatch):
    monkeypatch.setattr(
        selection, "_score_checkpoints", lambda _, names: ({name: float(name == "sft@4") for name in names}, 1.0)
    )
    extra_overrides = "sft.max_steps=8", "selection.questions=4"
    directory = run(
        project,
        build_small_overrides(tiny["llama"], *extra_overrides),
        recipe="facts-laptop",
        out=tmp_path,
        until="train",
    )
    assert list(read_manifest(directory)["selection"]["expertise"]) == ["sft@4", "sft@6", "sft"]
    assert compute_adapter_hash(directory / "adapter") == compute_adapter_hash(
        next(directory.glob("stages/sft-*/snapshots/4"))
    )


def test_placebo_trains_on_another_corpus_and_is_compared_with_the_adapter(tiny, project, tmp_path):
    placebo_corpus = write_files(
        tmp_path / "stall", {path: text.replace("Cart", "Basket") for path, text in SHOP.items()}
    )
    arms = "eval.arms=[base,placebo,placebo+repo-map,adapter]"
    directory = run(
        project,
        build_small_overrides(tiny["llama"], arms, f"eval.placebo={placebo_corpus}"),
        recipe="facts-laptop",
        out=tmp_path / "run",
    )
    results = json.loads((directory / "results.json").read_text())
    assert list(results["arms"]["adapter"]["versus_placebo"]) == ["placebo", "placebo+repo-map"]
    assert results["caveats"] == []
    (placebo,) = directory.glob("placebo/*")
    assert "Cart" not in (placebo / "data/qa.jsonl").read_text()

    evaluation_directory = evaluate(project, [f"eval.placebo={placebo}"], adapters=[directory], out=tmp_path / "again")
    assert (
        json.loads((evaluation_directory / "results.json").read_text())["arms"]["placebo"]["key"]
        == results["arms"]["placebo"]["key"]
    )
    for extra_overrides, message in (
        ([f"eval.placebo={directory}"], "matches the run's corpus"),
        (["eval.placebo=null"], "needs eval.placebo"),
    ):
        with pytest.raises(StudyError, match=message):
            evaluate(project, extra_overrides, adapters=[directory], out=tmp_path / "refused")
