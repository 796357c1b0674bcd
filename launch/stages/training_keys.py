"""Computes the cache key of each training stage. Each key includes that of the stage before it."""

import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...core.hashing import compute_hash
from ...core.stage_cache import GENERATOR_VERSIONS
from ...environments.templates import read_harness_templates, read_judge_templates, read_system_templates
from ...environments.tools.registry import get_toolset_inputs
from ...models.lora.adapter import compute_adapter_hash
from ...models.pretrained import PretrainedModelRef, get_chat_identity
from ...recipes.plugins import compute_plugin_hash
from ...recipes.stages import DistillationConfig, RLConfig, SupervisedConfig, TrainingConfig
from .data import DatasetBuilder
from .selection import get_snapshot_count
from .training_data import get_prompt_limit


@dataclass(frozen=True)
class TrainingKeys:
    stage_hashes: dict[str, str] = field(default_factory=dict)
    rejection_sampling_inputs: dict[str, object] = field(default_factory=dict)
    """The cache inputs of the episodes that are sampled before a stage, for the stages that train on any."""


def compute_training_keys(
    dataset_builder: DatasetBuilder, stages: Mapping[str, TrainingConfig], start_adapter: Path | None
) -> TrainingKeys:
    run_context, recipe, keys = dataset_builder.run_context, dataset_builder.recipe, TrainingKeys()
    upstream_hash = start_adapter and compute_adapter_hash(start_adapter)
    plugin_hash = recipe.plugins and compute_plugin_hash(recipe.plugins)
    optional_inputs = list(filter(None, (recipe.harness.system_prompt, plugin_hash)))
    for name, stage in stages.items():
        data_shares = {
            dataset_builder.get_stage_path(source).name: share
            for source, share in dataset_builder.get_shares(stage).items()
            if not dataset_builder.sources[source].is_on_policy
        }
        if (
            isinstance(stage, SupervisedConfig)
            and stage.mix.own
            and parse_round_number(name) >= recipe.data.own.first_round
        ):
            tasks = [
                dataset_builder.get_stage_path(source).name for source in dataset_builder.rejection_sampling_shares
            ]
            rollout_inputs = _get_rollout_inputs(dataset_builder)
            keys.rejection_sampling_inputs[name] = (
                upstream_hash,
                name,
                tasks,
                recipe.data.own,
                rollout_inputs,
                recipe.seed,
            )
        teacher = prompt_limit = None
        if isinstance(stage, DistillationConfig):
            teacher = PretrainedModelRef.resolve_name(stage.teacher).identity if stage.teacher else None
            prompt_limit = get_prompt_limit(run_context, stage)
        rl_inputs = isinstance(stage, RLConfig) and _get_rollout_inputs(dataset_builder)
        keys.stage_hashes[name] = upstream_hash = compute_hash(
            (upstream_hash, data_shares, keys.rejection_sampling_inputs.get(name), rl_inputs),
            (stage.model_dump(exclude={"save_steps", "teacher"}), recipe.lora.model_dump(exclude={"start_from"})),
            (GENERATOR_VERSIONS["training"], prompt_limit),
            (recipe.harness.protocol, recipe.harness.thinking, read_system_templates(), *optional_inputs),
            (run_context.policy.base.identity, teacher, recipe.seed, get_snapshot_count(recipe.selection)),
        )
    return keys


def parse_round_number(stage_name: str) -> int:
    """Return 1 for `sft`, 2 for `sft2` and so on."""
    return int(stage_name.lstrip(string.ascii_lowercase) or 1)


def _get_rollout_inputs(dataset_builder: DatasetBuilder) -> object:
    run_context, recipe, grader = (
        dataset_builder.run_context,
        dataset_builder.recipe,
        dataset_builder.run_context.grader,
    )
    budgets = recipe.data.tasks.budgets or recipe.eval.budgets
    scoring = budgets, recipe.eval.anchor_tokens, recipe.eval.grading, recipe.eval.run_code
    grader_identity = dataset_builder.has_rubrics(dataset_builder.names) and grader and get_chat_identity(grader)
    templates = read_harness_templates(), read_judge_templates()
    harness = GENERATOR_VERSIONS["episodes"], *templates, get_toolset_inputs(run_context.toolset)
    return run_context.policy.identity, scoring, grader_identity, harness
