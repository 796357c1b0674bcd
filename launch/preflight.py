"""Checks of memory, disk space and endpoints, which run before any paid or long-running work."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..core.errors import ConfigError
from ..inference.engine_manager import EngineManager
from ..models.pretrained import PretrainedModelRef
from ..recipes.model import ChatModelConfig
from ..recipes.stages import DistillationConfig, RLConfig, TrainingConfig
from .context import RunContext

CHECKPOINT_SIZE_IN_ADAPTERS = 3
"""The weights and two AdamW moments."""
TOKEN_GRANULARITY = 256


def is_on_policy(stage: TrainingConfig) -> bool:
    """Return whether the objective of `stage` samples from the model. This imports torch."""
    from ..training.objectives import get_objective_class

    return get_objective_class(stage).is_on_policy


def get_rollout_training_bytes(run_context: RunContext, pending_stages: Mapping[str, TrainingConfig]) -> int | None:
    """Return the memory that the trainer holds while an engine samples for it, or None if no stage is pending."""
    if not pending_stages:
        return None
    on_policy_stages = (stage for stage in pending_stages.values() if is_on_policy(stage))
    return max((_get_resident_bytes(run_context, stage) for stage in on_policy_stages), default=0)


def check_training_resources(run_context: RunContext, pending_stages: Mapping[str, TrainingConfig]) -> None:
    """Raise ConfigError unless memory and disk suffice for `pending_stages`."""
    adapter_bytes = _get_adapter_bytes(run_context)
    for name, stage in pending_stages.items():
        _check_stage_memory(run_context, name, stage)
    _check_disk_space(
        run_context.directory.stages.root, (len(pending_stages) + CHECKPOINT_SIZE_IN_ADAPTERS) * adapter_bytes
    )


def check_endpoints(
    chat_configs: Iterable[ChatModelConfig | None], engine_manager: EngineManager | None = None
) -> None:
    """Raise EndpointError on an invalid URL, key or model name in `chat_configs` or of the engine server."""
    hosted_configs = [config for config in chat_configs if config and config.url]
    if hosted_configs:
        from ..inference.clients.openai import check_chat_model

        for config in {(config.url, config.model, config.api_key_env): config for config in hosted_configs}.values():
            check_chat_model(config)
    if engine_manager and engine_manager.hardware.engine_url:
        from ..inference.clients.openai import check_server
        from ..inference.vllm import get_key_variable

        check_server(engine_manager.hardware.engine_url, get_key_variable(), engine_manager.policy.base.name)


def _get_adapter_bytes(run_context: RunContext) -> int:
    """Return the size of the adapter in float32."""
    return 4 * run_context.recipe.lora.rank * run_context.policy.base.adapter_parameters_per_rank


def _get_resident_bytes(run_context: RunContext, stage: TrainingConfig) -> int:
    """Return a lower bound on the memory that one rank uses throughout `stage`, without activations."""
    item_bytes, adapter_bytes = run_context.hardware.dtype.itemsize, _get_adapter_bytes(run_context)
    # ZeRO shards the float32 adapter's gradient and moments, and stage 3 also the weights.
    zero_stage = int(os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE", 0))
    shard_count = int(os.environ.get("WORLD_SIZE", 1))
    weight_bytes = (
        run_context.policy.base.meta_model.num_parameters() * item_bytes // (shard_count if zero_stage == 3 else 1)
    )
    optimizer_bytes = (CHECKPOINT_SIZE_IN_ADAPTERS + 1) * adapter_bytes // (shard_count if zero_stage else 1)
    if isinstance(stage, DistillationConfig) and stage.teacher:
        weight_bytes += PretrainedModelRef.resolve_name(stage.teacher).meta_model.num_parameters() * item_bytes
    return weight_bytes + optimizer_bytes


def _check_stage_memory(run_context: RunContext, name: str, stage: TrainingConfig) -> None:
    """Raise ConfigError unless the longest sequence that `stage` allows fits with every layer recomputed."""
    from ..training.memory import get_checkpointed_token_bytes

    model, hardware, section = run_context.policy.base, run_context.hardware, name.rstrip("0123456789")
    resident_bytes = _get_resident_bytes(run_context, stage)
    hint = "Choose a smaller model or lora.rank, or launch on several GPUs with zero3.yaml."
    description = f"Training {model.name} at rank {run_context.recipe.lora.rank}"
    hardware.check_memory(resident_bytes, description, hint)
    if isinstance(stage, DistillationConfig):
        key, token_count = "opd.prompt_tokens + opd.max_tokens", stage.prompt_tokens + stage.max_tokens
    elif isinstance(stage, RLConfig):
        key, token_count = "rl.context_tokens", stage.context_tokens
    else:
        key, token_count = f"{section}.max_tokens", stage.max_tokens
    if is_on_policy(stage):
        token_count = min(token_count, run_context.policy.context_tokens)
    token_bytes = get_checkpointed_token_bytes(model.meta_model.config, hardware)
    fitting_tokens = (
        (hardware.get_capacity_bytes() - resident_bytes) // token_bytes // TOKEN_GRANULARITY * TOKEN_GRANULARITY
    )
    hardware.check_memory(
        resident_bytes + token_count * token_bytes,
        f"{description} on {token_count:,} tokens",
        f"Lower {key} to {fitting_tokens}." if fitting_tokens else hint,
    )


def _check_disk_space(stage_directory: Path, required_bytes: int) -> None:
    stage_directory = stage_directory.absolute()
    existing_path = next(path for path in (stage_directory, *stage_directory.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_path).free
    if required_bytes > free_bytes:
        raise ConfigError(
            f"Checkpoints and adapters need over {required_bytes / 1e6:,.0f} MB, and {existing_path} has "
            f"{free_bytes / 1e6:,.0f} MB free. Free disk space, or set --out to another file system."
        )
