"""On-policy distillation: the reverse KL divergence to a teacher, on the student's own completions."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from peft import PeftModel
from torch import Tensor, nn

from ...core.concurrency import map_concurrently
from ...core.hashing import derive_seed
from ...inference.generation import GenerationRequest, TokenGenerator
from ...models.pretrained import PretrainedModelRef
from ...recipes.model import SamplingConfig
from ...recipes.stages import DistillationConfig
from ..data.packing import PackedBatch
from ..data.tokenization import TrainingSequence, create_completion_sequence
from ..job import TrainingJob
from ..losses import compute_reverse_kl
from .base import EngineFactory, ExampleIndex, Objective, TrainingBatch, register_objective


@register_objective("distillation")
class DistillationObjective(Objective[DistillationConfig]):
    config_class = DistillationConfig
    forward_passes_per_token = 4
    is_on_policy = True
    loss_metric_name = "kl"

    def __init__(self, config: DistillationConfig, job: TrainingJob) -> None:
        super().__init__(config, job)
        self.teacher = None
        if config.teacher:
            hardware = job.hardware
            self.teacher = PretrainedModelRef.resolve_name(config.teacher).load_model(hardware.dtype, hardware.device)
        self.stop_token_ids = job.policy.get_renderer().stop_token_ids
        # Sample from the unmodified distribution: truncation or penalties would make the samples off-policy.
        self.sampling = SamplingConfig(max_tokens=config.max_tokens)

    def get_batch(
        self, example_indices: Sequence[ExampleIndex], step: int, open_engine: EngineFactory
    ) -> TrainingBatch:
        sample_keys = [(*index, sample) for index in example_indices for sample in range(self.config.samples)]
        with open_engine() as engine:
            sequences = map_concurrently(partial(self._sample_completion, engine, step), sample_keys, len(sample_keys))
        metrics = {
            "clipped_share": [float(int(sequence.ids[-1]) not in self.stop_token_ids) for sequence in sequences],
            "completion_tokens": [float(np.sum(sequence.mask)) for sequence in sequences],
        }
        return TrainingBatch(sequences, metrics)

    def compute_token_losses(self, model: nn.Module, unwrapped_model: PeftModel, batch: PackedBatch) -> Tensor:
        return compute_reverse_kl(model, unwrapped_model, batch, self.teacher)

    async def _sample_completion(
        self, engine: TokenGenerator, step: int, sample_key: tuple[str, int, int]
    ) -> TrainingSequence:
        """Sample one completion. `sample_key` is the source name, the example index and the sample index."""
        source, index, _ = sample_key
        (prompt,) = self.job.sources[source].examples[index]
        seed = derive_seed(self.job.seed, step, sample_key)
        request = GenerationRequest(prompt.ids.tolist(), self.sampling, self.stop_token_ids, seed)
        generation = await engine.generate_tokens(request)
        sequence = create_completion_sequence(request.ids, generation.token_ids, source)
        return sequence._replace(teacher_prompt=prompt.teacher_prompt)
