"""The inputs of one training stage."""

from dataclasses import dataclass
from pathlib import Path

from ..core.hardware import Hardware
from ..environments.training import TrainingEnvironment
from ..inference.policy_model import PolicyModel
from ..recipes.schema import AdapterConfig, EvalConfig
from ..recipes.stages import StageConfig
from .data.tokenization import TokenizedDataset


@dataclass(frozen=True)
class TrainingJob:
    stage: StageConfig
    """The stage's config. Its class selects the objective."""
    sources: dict[str, TokenizedDataset]
    policy: PolicyModel
    hardware: Hardware
    lora: AdapterConfig
    start_adapter: Path | None = None
    """The adapter to initialize from."""
    seed: int = 0
    """Seeds the order of examples and sampling. It differs between the rounds of a stage."""
    initialization_seed: int = 0
    """Seeds a new adapter and the trainer."""
    snapshots: int = 0
    """The number of adapter snapshots to save during the second half of the steps."""
    environment: TrainingEnvironment | None = None
    anchor_tokens: float = EvalConfig.model_fields["anchor_tokens"].default
    """The scale of a reward's length penalty."""
