"""Cross-entropy on fixed examples."""

from collections.abc import Sequence

from peft import PeftModel
from torch import Tensor, nn

from ...recipes.stages import SupervisedConfig
from ..data.packing import PackedBatch
from ..losses import compute_cross_entropy
from .base import EngineFactory, ExampleIndex, Objective, TrainingBatch, register_objective


@register_objective("supervised")
class SupervisedObjective(Objective[SupervisedConfig]):
    config_class = SupervisedConfig

    def get_batch(
        self, example_indices: Sequence[ExampleIndex], step: int, open_engine: EngineFactory
    ) -> TrainingBatch:
        examples = [self.job.sources[source].examples[index] for source, index in example_indices]
        return TrainingBatch([sequence for example in examples for sequence in example], {})

    def compute_token_losses(self, model: nn.Module, unwrapped_model: PeftModel, batch: PackedBatch) -> Tensor:
        return compute_cross_entropy(model, unwrapped_model, batch)
