"""A new objective is one class and one registration, and runs on the same trainer as the built-in objectives."""

from types import MappingProxyType

import pytest
import torch
from support.models import (
    build_branching_sequences,
    compute_reference_logprobs,
    create_engine_manager,
    load_float32_model,
)
from support.projects import build_small_overrides, read_jsonl_rows
from transformers import TrainingArguments

from studyhall.core.errors import ConfigError
from studyhall.core.hardware import Hardware
from studyhall.core.metrics import MetricsLogger
from studyhall.launch.context import load_run_context
from studyhall.launch.pipeline import run
from studyhall.launch.preflight import get_rollout_training_bytes
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.stages import RLConfig, SupervisedConfig
from studyhall.training.data.tokenization import TokenizedDataset
from studyhall.training.objectives import SupervisedObjective, get_objective_class, register_objective
from studyhall.training.stage import TrainingJob, train_stage
from studyhall.training.trainers import SingleDeviceArguments


@register_objective("focal")
class FocalObjective(SupervisedObjective):
    default_options = MappingProxyType({"gamma": 2.0})

    def compute_token_losses(self, model, unwrapped_model, batch):
        losses = super().compute_token_losses(model, unwrapped_model, batch)
        return losses * (1 - torch.exp(-losses)) ** self.options["gamma"]


@register_objective("sampling")
class SamplingObjective(SupervisedObjective):
    is_on_policy = True


def train_on_sequences(model_path, config, sequences, output_directory):
    recipe = load_recipe("facts-laptop", [f"model={model_path}"])
    engine_manager = create_engine_manager(recipe, Hardware(precision="float32"))
    sources = {"code": TokenizedDataset([[sequence._replace(source="code")] for sequence in sequences])}
    job = TrainingJob(config, sources, engine_manager.policy, engine_manager.hardware, recipe.lora)
    train_stage(job, engine_manager, output_directory, MetricsLogger("run", "sft"))
    return read_jsonl_rows(output_directory / "metrics.jsonl")


def test_registered_objective_trains_with_its_own_loss(tiny, tmp_path):
    sequences, model = build_branching_sequences(), load_float32_model(tiny["llama"])
    # A tiny model's target probabilities are near 0, so only a large `gamma` separates this loss from cross-entropy.
    config = SupervisedConfig(
        mix={"code": 1},
        objective="focal",
        objective_options={"gamma": 500},
        max_steps=3,
        batch_size=len(sequences),
        learning_rate=1e-3,
    )
    metrics = train_on_sequences(tiny["llama"], config, sequences, tmp_path)

    with torch.no_grad():
        logprobs = torch.cat([compute_reference_logprobs(model, sequence) for sequence in sequences])
    targets = torch.cat([torch.tensor(sequence.ids[sequence.mask]).long() for sequence in sequences])
    cross_entropy = -logprobs.gather(1, targets[:, None])
    expected_loss = (cross_entropy * (1 - torch.exp(-cross_entropy)) ** 500).mean().item()
    assert expected_loss < 0.99 * cross_entropy.mean()
    assert metrics[0]["loss"] == pytest.approx(expected_loss, rel=1e-3)
    assert metrics[-1]["loss"] < metrics[0]["loss"]
    assert (tmp_path / "adapter/adapter_model.safetensors").is_file()


def test_a_recipe_selects_an_objective_and_its_options(tiny, project, tmp_path):
    def get_first_loss(name, *overrides):
        overrides = build_small_overrides(tiny["llama"], "sft.max_steps=1", *overrides)
        directory = run(
            project, overrides, recipe="facts-laptop", out=tmp_path / name, stages=tmp_path / "stages", until="train"
        )
        return read_jsonl_rows(directory / "metrics.jsonl")[0]["loss"]

    focal_loss = get_first_loss("focal", "sft.objective=focal", "sft.objective_options.gamma=500")
    assert focal_loss < 0.99 * get_first_loss("default")
    with pytest.raises(ConfigError, match=r"objective=focl is not registered.*focal.*supervised"):
        get_first_loss("misspelled", "sft.objective=focl")
    assert not (tmp_path / "misspelled").exists()


def test_an_objective_must_suit_its_stage_and_options_and_have_a_unique_name():
    assert get_objective_class(SupervisedConfig(mix={"code": 1})) is SupervisedObjective
    with pytest.raises(ConfigError, match=r"Choose from: policy_gradient\."):
        get_objective_class(RLConfig(objective="focal"))
    with pytest.raises(ConfigError, match=r"objective_options\.gama is not an option.*: gamma"):
        get_objective_class(SupervisedConfig(mix={"code": 1}, objective="focal", objective_options={"gama": 1}))
    with pytest.raises(ConfigError, match="SupervisedObjective is already registered as 'supervised'"):
        register_objective("supervised")(FocalObjective)


def test_preflight_reserves_memory_beside_the_engine_only_for_an_on_policy_objective(tiny, project):
    run_context = load_run_context(project, load_recipe("facts-laptop", build_small_overrides(tiny["llama"])))
    stages = [SupervisedConfig(mix={"code": 1}, objective=name) for name in ("focal", "sampling")]
    off_policy_bytes, on_policy_bytes = (get_rollout_training_bytes(run_context, {"sft": stage}) for stage in stages)
    assert off_policy_bytes == 0 < on_policy_bytes


def test_training_sends_no_telemetry(tiny, tmp_path, monkeypatch):
    telemetry_calls = []
    # TRL's trainers skip telemetry when CI is set.
    monkeypatch.delenv("CI", raising=False)
    for module in ("trl.trainer.base_trainer", "huggingface_hub.utils"):
        monkeypatch.setattr(f"{module}.send_telemetry", lambda *args, **kwargs: telemetry_calls.append((args, kwargs)))
    train_on_sequences(
        tiny["llama"], SupervisedConfig(mix={"code": 1}, max_steps=1), build_branching_sequences(), tmp_path
    )
    assert not telemetry_calls


def test_several_visible_gpus_without_a_launcher_use_one(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    # The arguments count the devices even when CUDA is unavailable, and then initialize none of them.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("transformers.training_args.is_torch_mps_available", lambda: False)
    assert TrainingArguments(str(tmp_path)).n_gpu == 4
    args = SingleDeviceArguments(str(tmp_path), per_device_train_batch_size=1)
    assert (args.n_gpu, args.train_batch_size) == (1, 1)
