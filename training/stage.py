"""One training stage: loads the model, trains and saves the adapter."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from peft import PeftModel
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from ..core.console import log_info, show_progress
from ..core.errors import Interrupted
from ..core.hardware import has_gpu
from ..core.io import write_json
from ..core.manifest import Compute, SourceUsage, TrainingSummary
from ..core.metrics import MetricsLogger
from ..inference.engine_manager import EngineManager
from ..models.lora.fused_layer import fuse_lora
from ..models.lora.layers import create_trainable_model
from ..models.modules import get_causal_lm
from .checkpoints import explain_resource_errors, find_last_checkpoint, stop_on_sigterm
from .data.mixture import build_batch_schedule
from .job import TrainingJob
from .memory import MemoryPlan
from .objectives import get_objective_class
from .trainers import PackedTrainer, SingleDeviceArguments

__all__ = ["TrainingJob", "build_trainer", "train_stage"]

_PROCESS_GROUP_TIMEOUT_SECONDS = 24 * 3600
_SCHEDULERS = {"linear": "linear", "cosine": "cosine", "constant": "constant_with_warmup"}


def train_stage(
    job: TrainingJob, engine_manager: EngineManager, output_directory: Path, metrics_logger: MetricsLogger
) -> None:
    """Train `job`, resuming from a checkpoint in `output_directory` if any, and write its `adapter` subdirectory."""
    engine_manager.suspend_engine()
    _init_process_group()
    trainer = build_trainer(job, engine_manager, output_directory / "checkpoints")
    actual_shares = trainer.schedule.actual_shares
    for name, actual in actual_shares.items():
        log_info(
            f"{metrics_logger.stage}: {name} has a share of {actual['share']:.2f} "
            f"and is seen {actual['repeats']:.2f} times"
        )
    checkpoint = find_last_checkpoint(output_directory / "checkpoints", trainer)
    completed_steps, step_count = int(checkpoint.rpartition("-")[2]) if checkpoint else 0, len(trainer.schedule.steps)
    with (
        explain_resource_errors(output_directory),
        stop_on_sigterm(trainer),
        metrics_logger.open_log(output_directory) as log,
        show_progress(metrics_logger.stage, step_count, completed_steps) as advance,
    ):
        trainer.add_callback(_MetricsCallback(log, advance))
        snapshot_steps = {step_count * (job.snapshots + index) // (2 * job.snapshots) for index in range(job.snapshots)}
        trainer.add_callback(_SnapshotCallback(trainer, snapshot_steps, output_directory / "snapshots"))
        trainer.train(resume_from_checkpoint=checkpoint)
    if trainer.state.global_step < step_count or (trainer.stop_requested and trainer.args.world_size == 1):
        raise Interrupted(f"Stopped after step {trainer.state.global_step} of {step_count}, with a checkpoint.")

    with explain_resource_errors(output_directory):
        _save_adapter(trainer, output_directory / "adapter")
    # If ZeRO-3's config stayed set, it would shard the next model that any rank loads, and hang the other ranks.
    unset_hf_deepspeed_config()
    if trainer.is_world_process_zero():
        history = trainer.state.log_history
        computed_tokens = sum(row["computed_tokens"] for row in history)
        compute = Compute(
            flops=job.policy.compute_flops(trainer.objective.forward_passes_per_token * computed_tokens),
            tokens=sum(row["tokens"] for row in history),
            seconds=sum(row["seconds"] for row in history),
        )
        sources = {
            name: SourceUsage.model_validate(source.get_token_counts() | actual_shares[name])
            for name, source in job.sources.items()
        }
        write_json(
            output_directory / "summary.json", TrainingSummary(compute=compute, steps=step_count, sources=sources)
        )
    trainer.accelerator.free_memory()


def build_trainer(job: TrainingJob, engine_manager: EngineManager, checkpoint_directory: Path) -> PackedTrainer:
    objective_class = get_objective_class(job.stage)
    schedule = build_batch_schedule(job.sources, job.stage, job.seed)
    vllm = None
    if objective_class.is_on_policy and engine_manager.uses_vllm:
        vllm = engine_manager.get_engine(job.policy.base)
        vllm.sleep()
    model = _load_trainable_model(job)
    memory_plan = MemoryPlan(get_causal_lm(model), job.hardware)
    # An objective may load a teacher, and ZeRO-3 would shard a model loaded after the trainer exists.
    objective = objective_class(job.stage, job)
    args = _build_arguments(job, len(schedule.steps), checkpoint_directory)
    return PackedTrainer(
        model,
        args,
        objective=objective,
        schedule=schedule,
        memory_plan=memory_plan,
        tokenizer=job.policy.base.tokenizer,
        vllm=vllm,
    )


def _build_arguments(job: TrainingJob, step_count: int, checkpoint_directory: Path) -> SingleDeviceArguments:
    stage = job.stage
    return SingleDeviceArguments(
        output_dir=str(checkpoint_directory),
        max_steps=step_count,
        per_device_train_batch_size=1,
        learning_rate=stage.learning_rate,
        lr_scheduler_type=_SCHEDULERS[stage.schedule],
        warmup_steps=int(stage.warmup * step_count),
        optim="adamw_torch_fused",
        bf16=job.hardware.dtype == torch.bfloat16,
        activation_checkpointing=False,
        save_steps=stage.save_steps,
        save_total_limit=2,
        logging_steps=1,
        logging_nan_inf_filter=False,
        report_to="none",
        disable_tqdm=True,
        seed=job.initialization_seed,
        ddp_find_unused_parameters=False,
        ddp_timeout=_PROCESS_GROUP_TIMEOUT_SECONDS,
        use_cpu=not has_gpu(),
        accelerator_config={"use_configured_state": _is_deepspeed() and not has_gpu()},
    )


def _load_trainable_model(job: TrainingJob) -> PeftModel:
    # DeepSpeed moves the weights to the device itself, and under ZeRO-3 they may not fit on one GPU.
    device = None if _is_deepspeed() or not has_gpu() else job.hardware.device
    base_model = job.policy.base.load_model(job.hardware.dtype, device)
    model = create_trainable_model(
        base_model, job.lora, job.initialization_seed, job.policy.base.hub_revision, job.start_adapter
    )
    fuse_lora(model)
    return model


def _save_adapter(trainer: PackedTrainer, directory: Path) -> None:
    # Every rank must call this, or ZeRO-3 would save an empty adapter.
    trainer.save_model(str(directory))
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        (directory / "training_args.bin").unlink()


def _is_deepspeed() -> bool:
    return os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true"


def _init_process_group() -> None:
    """Prepare the process group just before training, so that none is idle during datagen.

    accelerate selects no backend for CPUs, so gloo is set explicitly.
    """
    if not has_gpu():
        os.environ["DS_ACCELERATOR"] = "cpu"
    if _is_deepspeed() and not has_gpu():
        # Constructing TrainingArguments replaces accelerate's global state, including the previous stage's DeepSpeed
        # plugin. The stage's own arguments reuse this state, because their `use_cpu` would disable DeepSpeed.
        TrainingArguments(ddp_backend="gloo", ddp_timeout=_PROCESS_GROUP_TIMEOUT_SECONDS, report_to="none")


class _SnapshotCallback(TrainerCallback):
    def __init__(self, trainer: PackedTrainer, steps: set[int], directory: Path) -> None:
        self.trainer, self.steps, self.directory = trainer, steps, directory

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if state.global_step in self.steps:
            _save_adapter(self.trainer, self.directory / str(state.global_step))


class _MetricsCallback(TrainerCallback):
    def __init__(self, log: Callable[[dict[str, float]], None], advance: Callable[[], None]) -> None:
        self.log, self.advance = log, advance

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        for row in state.log_history:
            self.log(row)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.log(state.log_history[-1])
        self.advance()
