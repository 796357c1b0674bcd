"""The trainer, which runs any objective over packed batches through the public hooks of transformers' `Trainer`."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from operator import itemgetter
from typing import Any, cast, override

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from transformers import PreTrainedTokenizerBase, PrinterCallback, Trainer, TrainingArguments

from ..core.errors import TrainingError
from ..inference.engine import InferenceEngine
from .data.mixture import BatchSchedule
from .data.packing import PackedBatch, pack_rows
from .data.tokenization import create_sequence
from .memory import MemoryPlan
from .objectives.base import ExampleIndex, Objective
from .rollouts import sync_adapter_weights

# A rank with fewer packs runs this at zero weight, since every rank must take part in every pass.
_PADDING_BATCH = pack_rows([create_sequence([0, 0], [False, True], "")], 2)[0]


class SingleDeviceArguments(TrainingArguments):
    """Uses one GPU per process. Without a launcher, `Trainer` would replicate the model on every visible GPU."""

    @property
    @override
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)


class _RankSchedule(Dataset[dict[str, list[ExampleIndex]]]):
    """One item per optimizer step: the examples of that step that belong to `rank`."""

    def __init__(self, schedule: BatchSchedule, rank: int, world_size: int) -> None:
        self.steps, self.rank, self.world_size = schedule.steps, rank, world_size

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> dict[str, list[ExampleIndex]]:
        return {"example_indices": sorted(self.steps[index])[self.rank :: self.world_size]}


class PackedTrainer(Trainer):
    """Runs one step of `schedule` per optimizer step, so that batch size and resuming don't depend on hardware."""

    def __init__(
        self,
        model: PeftModel,
        args: SingleDeviceArguments,
        *,
        objective: Objective,
        schedule: BatchSchedule,
        memory_plan: MemoryPlan,
        tokenizer: PreTrainedTokenizerBase,
        vllm: InferenceEngine | None = None,
    ) -> None:
        super().__init__(model=model, args=args, processing_class=tokenizer)
        self.remove_callback(PrinterCallback)
        self.objective, self.schedule, self.memory_plan, self.vllm = objective, schedule, memory_plan, vllm
        self.unwrapped_model = model
        self.stop_requested = False
        self._step_start_time = 0.0
        self._step_metrics: dict[str, float] = {}

    @override
    def get_train_dataloader(self) -> DataLoader:
        # The dataset is already sharded, so accelerate must not prepare this data loader.
        dataset = _RankSchedule(self.schedule, self.args.process_index, self.args.world_size)
        return DataLoader(dataset, collate_fn=itemgetter(0))

    @override
    def training_step(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        self._step_start_time = time.monotonic()
        open_engine = partial(sync_adapter_weights, model, self.accelerator, self.vllm)
        sequences, batch_metrics = self.objective.get_batch(
            inputs["example_indices"], self.state.global_step, open_engine
        )
        self._step_metrics = self._average_metrics(batch_metrics)

        packs = pack_rows(sequences, self.memory_plan.pack_tokens)
        pack_sizes = [len(pack.ids) for pack in packs]
        max_pack_count, max_pack_tokens, should_stop = (
            self._gather_values([len(packs) or 1, max(pack_sizes, default=1), self.stop_requested]).amax(0).tolist()
        )
        # The extra tokens of a teacher's prompts are computed in only one of the forward passes.
        teacher_tokens = sum(len(pack.for_teacher.ids) - len(pack.ids) for pack in packs if pack.for_teacher)
        token_counts = [
            sum(len(pack.targets) for pack in packs),
            sum(pack_sizes) + teacher_tokens / self.objective.forward_passes_per_token,
            sum(len(sequence.ids) for sequence in sequences),
        ]
        target_count, computed_tokens, tokens = self._gather_values(token_counts).sum(0).tolist()
        self.memory_plan.configure_checkpointing(int(max_pack_tokens))

        packs += [_PADDING_BATCH] * (int(max_pack_count) - len(packs))
        token_losses = self._accumulate_gradients(model, packs, target_count)
        loss_sum = self._record_source_losses(token_losses, np.concatenate([pack.sources for pack in packs]))
        self._step_metrics |= {"tokens": tokens, "supervised_tokens": target_count, "computed_tokens": computed_tokens}
        if should_stop:
            self.control.should_save = self.control.should_training_stop = True
        return loss_sum / max(target_count, 1)

    @override
    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" not in logs:
            return
        # This runs before a checkpoint is written, so no checkpoint contains non-finite weights.
        if not all(math.isfinite(logs.get(name) or 0) for name in ("loss", "grad_norm")):
            raise TrainingError(
                f"The loss or its gradient is not finite at step {self.state.global_step}. The last valid checkpoint "
                f"is kept in {self.args.output_dir}. Try a lower learning_rate."
            )
        if self.objective.loss_metric_name:
            logs = logs | {self.objective.loss_metric_name: logs["loss"]}
        seconds = time.monotonic() - self._step_start_time
        throughput = {"seconds": seconds, "tokens_per_second": self._step_metrics["tokens"] / seconds}
        super().log(logs | self._step_metrics | throughput)

    def _accumulate_gradients(self, model: nn.Module, packs: Sequence[PackedBatch], target_count: float) -> Tensor:
        """Backpropagate the mean loss over the `target_count` targets of all ranks. Return this rank's token losses."""
        model.train()
        pack_losses = []
        for index, pack in enumerate(packs):
            is_last = index == len(packs) - 1
            # DeepSpeed takes its optimizer step in the backward pass for which this is set.
            self.accelerator.sync_gradients = is_last
            with nullcontext() if is_last else self.accelerator.no_sync(model):
                losses = self.objective.compute_token_losses(model, self.unwrapped_model, pack)
                # The factor `world_size` cancels the averaging of gradients over ranks.
                loss = losses.sum() * (pack is not _PADDING_BATCH) * self.args.world_size / max(target_count, 1)
                self.accelerator.backward(loss, **{"scale_wrt_gas": False} if self.is_deepspeed_enabled else {})
            pack_losses.append(losses.detach())
        # Copy to the CPU only here: synchronizing after each pack would idle the GPU while the next is launched.
        return torch.cat(pack_losses).cpu()

    def _record_source_losses(self, token_losses: Tensor, token_sources: np.ndarray) -> Tensor:
        """Add the mean loss of each source to the step's metrics. Return the sum of the losses on all ranks."""
        sources = list(self.schedule.actual_shares)
        source_losses = [token_losses[torch.from_numpy(token_sources == source)] for source in sources]
        totals = self._sum_over_ranks([(losses.sum().item(), len(losses)) for losses in source_losses])
        for source, (total, count) in zip(sources, totals.tolist(), strict=True):
            if count:
                self._step_metrics[f"loss/{source}"] = total / count
        return totals[:, 0].sum()

    def _average_metrics(self, metrics: Mapping[str, Sequence[float]]) -> dict[str, float]:
        """Return the mean over all ranks of each of `metrics` that has a value."""
        if not metrics:
            return {}
        totals = self._sum_over_ranks([(sum(values), len(values)) for values in metrics.values()])
        return {name: total / count for name, (total, count) in zip(metrics, totals.tolist(), strict=True) if count}

    def _sum_over_ranks(self, pairs: Sequence[tuple[float, float]]) -> Tensor:
        """Return the elementwise sum of each rank's `pairs`, with shape [len(pairs), 2]."""
        return self._gather_values([value for pair in pairs for value in pair]).sum(0).view(-1, 2)

    def _gather_values(self, values: Sequence[float]) -> Tensor:
        """Return each rank's `values`, with shape [world_size, len(values)]."""
        local_values = torch.tensor([values], dtype=torch.float32, device=self.args.device)
        return cast(Tensor, self.accelerator.gather(local_values))
