"""The interface between the trainer and a training algorithm, and the registry of its implementations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

from peft import PeftModel
from torch import Tensor, nn

from ...core.errors import ConfigError
from ...inference.engine import BoundEngine
from ...recipes.stages import DistillationConfig, RLConfig, StageConfig, SupervisedConfig
from ..data.packing import PackedBatch
from ..data.tokenization import TrainingSequence
from ..job import TrainingJob

ExampleIndex = tuple[str, int]
"""A source name and the index of an example in that source."""
EngineFactory = Callable[[], AbstractContextManager[BoundEngine]]
"""Opens an engine with the current adapter weights. Under ZeRO-3, every rank must open it in the same steps."""


class TrainingBatch(NamedTuple):
    sequences: list[TrainingSequence]
    metrics: dict[str, list[float]]
    """Values whose mean over all ranks is logged. Every rank must return the same keys in the same order."""


class Objective[ConfigT: StageConfig](ABC):
    """The sequences and the loss of one algorithm. The trainer owns packing, accumulation and checkpoints."""

    config_class: ClassVar[type[StageConfig]]
    """The type of recipe section that this objective can train, which determines the form of its examples."""
    default_options: ClassVar[Mapping[str, float]] = {}
    """The names and defaults of `self.options`. A recipe overrides them in `STAGE.objective_options`."""
    forward_passes_per_token: ClassVar[int] = 2
    """The cost of a token, for the FLOP count. With frozen weights, a backward pass costs about one forward pass."""
    is_on_policy: ClassVar[bool] = False
    """Whether `get_batch` samples from the model. If so, the run reserves memory for an engine beside the trainer."""
    loss_metric_name: ClassVar[str | None] = None
    """A second metric name under which the loss is logged."""

    def __init__(self, config: ConfigT, job: TrainingJob) -> None:
        self.config, self.job = config, job
        self.options = {**self.default_options, **config.objective_options}

    @abstractmethod
    def get_batch(
        self, example_indices: Sequence[ExampleIndex], step: int, open_engine: EngineFactory
    ) -> TrainingBatch:
        """Return the sequences for `example_indices`, this rank's possibly empty part of the zero-based `step`.

        Derive random seeds from `step` and the example index, so that resuming and the rank count change nothing.
        """

    @abstractmethod
    def compute_token_losses(self, model: nn.Module, unwrapped_model: PeftModel, batch: PackedBatch) -> Tensor:
        """Return the loss of each of `batch.targets`. The trainer averages them over the step's targets on all ranks.

        Run the forward pass through `model`, which is `unwrapped_model` or its DDP or DeepSpeed wrapper.
        """


_OBJECTIVE_CLASSES: dict[str, type[Objective]] = {}
_DEFAULT_NAMES = {SupervisedConfig: "supervised", DistillationConfig: "distillation", RLConfig: "policy_gradient"}


def register_objective[ClassT: type[Objective]](name: str) -> Callable[[ClassT], ClassT]:
    """Return a class decorator after which `STAGE.objective=name` selects the class."""

    def register_class(objective_class: ClassT) -> ClassT:
        if registered_class := _OBJECTIVE_CLASSES.get(name):
            raise ConfigError(
                f"{registered_class.__name__} is already registered as '{name}'. "
                f"Register {objective_class.__name__} under another name."
            )
        _OBJECTIVE_CLASSES[name] = objective_class
        return objective_class

    return register_class


def get_objective_class(config: StageConfig) -> type[Objective]:
    """Return the objective that `config` selects. Raise ConfigError if it can't train that stage with those options."""
    candidates = {
        name: objective_class
        for name, objective_class in _OBJECTIVE_CLASSES.items()
        if isinstance(config, objective_class.config_class)
    }
    name = config.objective or _DEFAULT_NAMES.get(type(config))
    if name not in candidates:
        raise ConfigError(
            f"objective={name} is not registered for this type of stage. Choose from: {', '.join(sorted(candidates))}."
        )
    option_names = candidates[name].default_options
    if unknown_names := sorted(config.objective_options.keys() - option_names):
        raise ConfigError(
            f"objective_options.{unknown_names[0]} is not an option of objective={name}, "
            f"whose options are: {', '.join(option_names) or 'none'}."
        )
    return candidates[name]
