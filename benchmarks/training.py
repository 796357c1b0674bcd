"""Non-padding tokens per second of training, for studyhall's stage and for stock TRL on the same examples."""

import importlib.util
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import (
    AutoModelForCausalLM,
    PreTrainedModel,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from trl import DistillationConfig, DistillationTrainer, SFTConfig, SFTTrainer

from studyhall.core.hardware import has_gpu
from studyhall.core.io import read_jsonl
from studyhall.launch.context import RunContext
from studyhall.training.data.mixture import build_batch_schedule
from studyhall.training.stage import TrainingJob, train_stage

from .workloads import BenchmarkConfig, build_training_workload


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.timestamps: list[float] = []

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if has_gpu():
            torch.cuda.synchronize()
        self.timestamps.append(time.monotonic())

    on_step_end = on_train_begin


def measure_ours(name: str, benchmark_config: BenchmarkConfig) -> float:
    run_context, stage, sources = build_training_workload(name, benchmark_config)
    train_stage(
        TrainingJob(stage, sources, run_context.policy, run_context.hardware, run_context.recipe.lora),
        run_context.engine_manager,
        benchmark_config.work_directory,
        run_context.create_metrics_logger(name),
    )
    steps = list(read_jsonl(benchmark_config.work_directory / "metrics.jsonl"))
    if name == "opd":
        return steps[0]["supervised_tokens"] / steps[0]["seconds"]
    return sum(step["tokens"] for step in steps[1:]) / sum(step["seconds"] for step in steps[1:])


def measure_peer(name: str, benchmark_config: BenchmarkConfig, size: int) -> float:
    """Return TRL's tokens/s. `size` is the micro-batch: tokens per pack, or examples where packing is not used."""
    run_context, stage, sources = build_training_workload(name, benchmark_config)
    steps = build_batch_schedule(sources, stage, run_context.recipe.seed).steps
    rows = [row for step in steps for source, index in step for row in sources[source].examples[index]]
    if name == "opd":
        return _measure_distillation(
            run_context,
            benchmark_config,
            [run_context.policy.get_renderer().decode_tokens(row.ids.tolist()) for row in rows],
            size,
        )

    # Packed samples leak state into each other through linear attention, so hybrid models are not packed.
    is_hybrid = "linear_attention" in run_context.policy.base.config.get("layer_types", ())
    is_packed = name != "cpt" and not is_hybrid
    if name != "cpt" and is_hybrid and size > stage.batch_size:
        size = max(1, size * len(rows) // sum(len(row.ids) for row in rows))
    tokens_per_step = sum(len(row.ids) for row in rows) / len(steps)
    # With packing, TRL's batch is in packs, so it gets the number that comes closest to the same tokens.
    micro_batches = max(1, round(tokens_per_step / size)) if is_packed else max(1, stage.batch_size // size)
    args = SFTConfig(
        **_build_trainer_arguments(run_context, benchmark_config, len(steps)),
        packing=is_packed,
        max_length=min(size, round(tokens_per_step)) if is_packed else None,
        per_device_train_batch_size=1 if is_packed else size,
        gradient_accumulation_steps=micro_batches,
        train_sampling_strategy="group_by_length" if is_hybrid else "random",
    )
    dataset = Dataset.from_list(
        [{"input_ids": row.ids.tolist(), "completion_mask": row.mask.astype(int).tolist()} for row in rows]
    )
    args.completion_only_loss = True
    trainer = SFTTrainer(
        _load_model(run_context),
        args=args,
        train_dataset=dataset,
        processing_class=run_context.policy.base.tokenizer,
        peft_config=_create_lora_config(run_context),
    )
    timestamps = _train_with_timestamps(trainer)
    token_counts = [0] + [row["num_tokens"] for row in trainer.state.log_history if "loss" in row]
    return (token_counts[-1] - token_counts[1]) / (timestamps[-1] - timestamps[1])


def _measure_distillation(
    run_context: RunContext, benchmark_config: BenchmarkConfig, prompts: list[str], size: int
) -> float:
    args = DistillationConfig(
        **_build_trainer_arguments(run_context, benchmark_config, 1),
        beta=1.0,
        temperature=1.0,
        top_k=0,
        max_completion_length=256,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=len(prompts) // size,
    )
    dataset = Dataset.from_dict({"prompt": prompts})
    tokenizer = run_context.policy.base.tokenizer
    trainer = DistillationTrainer(
        _load_model(run_context),
        _load_model(run_context),
        args,
        dataset,
        processing_class=tokenizer,
        peft_config=_create_lora_config(run_context),
    )
    timestamps = _train_with_timestamps(trainer)
    return trainer.state.log_history[0]["completions/mean_length"] * len(prompts) / (timestamps[1] - timestamps[0])


def _train_with_timestamps(trainer: Trainer) -> list[float]:
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(timer := StepTimer())
    trainer.train()
    return timer.timestamps


def _build_trainer_arguments(
    run_context: RunContext, benchmark_config: BenchmarkConfig, step_count: int
) -> dict[str, Any]:
    return {
        "output_dir": str(benchmark_config.work_directory),
        "max_steps": step_count,
        "learning_rate": 1e-4,
        "optim": "adamw_torch_fused",
        "bf16": run_context.hardware.dtype == torch.bfloat16,
        "activation_checkpointing": False,
        "use_liger_kernel": has_gpu() and importlib.util.find_spec("liger_kernel") is not None,
        "use_cpu": not has_gpu(),
        "save_strategy": "no",
        "logging_steps": 1,
        "report_to": "none",
        "disable_tqdm": True,
    }


def _load_model(run_context: RunContext) -> PreTrainedModel:
    hardware = run_context.hardware
    return AutoModelForCausalLM.from_pretrained(
        run_context.recipe.model, dtype=hardware.dtype, device_map=hardware.device
    )


def _create_lora_config(run_context: RunContext) -> LoraConfig:
    return LoraConfig(r=run_context.recipe.lora.rank, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
