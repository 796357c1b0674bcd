"""Recipe keys for training stages."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from ..core.fields import omit_if_default
from .base import BaseConfig, Fraction, NonNegative, Positive

Budgets = Annotated[list[Annotated[str, Field(pattern=r"^(direct|k[1-9]\d*(-forced)?)$")]], Field(min_length=1)]


_ALLOWED_MIX_NAMES: set[tuple[type, str]] = set()


class Mix(BaseConfig):
    """The built-in sources are fields. A registered source or a user's data set is an extra key."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NonNegative] = Field(init=False)  # pyright: ignore[reportIncompatibleVariableOverride]

    @classmethod
    def allow_name(cls, name: str) -> None:
        """Accept `name` as a key of this type of mix."""
        _ALLOWED_MIX_NAMES.add((cls, name))

    @classmethod
    def has_source(cls, name: str) -> bool:
        """Return whether `name` is a built-in or registered source of this type of mix."""
        return name in cls.model_fields or (cls, name) in _ALLOWED_MIX_NAMES

    @model_validator(mode="before")
    @classmethod
    def _reject_boolean_shares(cls, values: object) -> object:
        errors: list[InitErrorDetails] = [
            {"type": "float_parsing", "loc": (str(name),), "input": weight}
            for name, weight in (values.items() if isinstance(values, dict) else ())
            if name not in cls.model_fields and isinstance(weight, bool)
        ]
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return values

    def get_shares(self) -> dict[str, float]:
        """Return the share of each source with a nonzero weight, normalized to sum to 1."""
        weights = {source: weight for source, weight in self if weight}
        return {source: weight / sum(weights.values()) for source, weight in weights.items()}

    @model_validator(mode="after")
    def _require_nonzero_share(self) -> Self:
        if not self.get_shares():
            raise ValueError("all shares are zero; give at least one source a share")
        return self


class TokenMix(Mix):
    """Shares of supervised tokens."""

    code: NonNegative = 0
    """Source and test files, as raw text."""
    docs: NonNegative = 0
    """Documents, as raw text."""
    mbpp: NonNegative = 0
    """MBPP traces sampled from the base model."""
    ast: NonNegative = 0
    """Closed-book pairs from the syntax tree."""
    teacher: NonNegative = 0
    """Free-form question-answer pairs."""
    practice: NonNegative = 0
    """Scripted search episodes."""
    own: NonNegative = 0
    """The shortest correct episodes sampled from the model after the previous stage or round."""
    explanations: NonNegative = 0
    """The base model's explanations of source passages, as closed-book pairs."""
    tulu3: NonNegative = 0
    """The base model's answers to general prompts."""
    self_study: NonNegative = omit_if_default(0)
    """The model's own how-to questions on each passage, answered from memory and by search."""
    history: NonNegative = omit_if_default(0)
    """Which files to change, from commits and injected faults."""
    commits: NonNegative = omit_if_default(0)
    """Closed-book pairs of a commit message and its files, for a stage that precedes `history`."""
    usage: NonNegative = omit_if_default(0)
    """Functions that use the corpus and pass their tests. It needs `sandbox.python`."""


class TaskMix(Mix):
    """Shares of tasks."""

    practice: NonNegative = 1
    """Tasks derived from the source and scored by rule."""
    teacher: NonNegative = 0
    """Teacher-written tasks, graded by the judge against their rubrics."""
    self_study: NonNegative = omit_if_default(0)
    """How-to questions, scored by the API that the answer names."""
    history: NonNegative = omit_if_default(0)
    """Commit messages and injected faults, scored by the first file that the answer names."""
    usage: NonNegative = omit_if_default(0)
    """Functions to write, scored by their tests. It needs `sandbox.python`."""


class PromptMix(Mix):
    """Shares of prompts."""

    tulu3: NonNegative = 0
    """General prompts."""
    openthoughts: NonNegative = 0
    """Reasoning prompts."""
    mbpp: NonNegative = 0
    """MBPP's training problems."""
    with_source: NonNegative = 0
    """Questions on the corpus, with the source in the teacher's prompt only."""
    with_notes: NonNegative = 0
    """Questions on the corpus, with `opd.notes` in the teacher's prompt only."""


class StageConfig(BaseConfig):
    max_steps: PositiveInt | None = None
    """Optimizer steps. If set, it overrides `epochs`."""
    epochs: Positive = 1
    """Passes over the corpus data (in `opd` and `rl`, over the prompts or tasks)."""
    batch_size: PositiveInt = 32
    """Examples (in `opd` and `rl`, prompts or tasks) per step, over all devices."""
    learning_rate: Positive = 1e-4
    """Peak learning rate of AdamW."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """Learning rate schedule after warmup."""
    warmup: Fraction = 0.03
    """Share of the steps used for warmup."""
    save_steps: PositiveInt = 50
    """Steps between checkpoints."""
    objective: str | None = omit_if_default(None)
    """A registered objective. If unset, the section's own: `supervised`, `distillation` or `policy_gradient`."""
    objective_options: dict[str, float] = omit_if_default({})
    """Values for the options that the objective declares."""


class SupervisedConfig(StageConfig):
    mix: TokenMix
    max_tokens: Annotated[int, Field(ge=2)] = 8192
    """Longer files are split. Longer conversations are dropped and counted."""
    max_repeats: PositiveInt | None = omit_if_default(None)
    """A source leaves the mix after this many passes in each epoch, so that a small one is not memorized."""
    rounds: PositiveInt = 1
    """Repetitions of the stage, each with new `own` episodes. Later rounds are named `sft2` and so on."""


class DistillationConfig(StageConfig):
    mix: PromptMix
    prompts: PositiveInt = 60000
    """Distinct prompts to collect."""
    prompt_tokens: PositiveInt = 4096
    """Longer prompts are dropped and counted."""
    samples: PositiveInt = 4
    """Rollouts per prompt."""
    max_tokens: PositiveInt = 4096
    """Token limit per rollout."""
    teacher: str | None = None
    """A model with the same tokenizer. If unset, the same weights with the adapter disabled."""
    notes: Literal["repo-map", "cheatsheet", "studyloop"] = "repo-map"
    """The notes in the teacher's prompt for `with_notes`."""

    def get_prompt_count(self, mix_name: str) -> int:
        return max(1, round(self.prompts * self.mix.get_shares()[mix_name]))


class RLConfig(StageConfig):
    mix: TaskMix = TaskMix()
    learning_rate: Positive = 1e-5
    """Peak learning rate of AdamW."""
    samples: Annotated[int, Field(ge=2)] = 8
    """Episodes per task. Advantages are computed within this group."""
    max_tokens: PositiveInt = 4096
    """Token limit per turn."""
    context_tokens: PositiveInt = 32768
    """Token limit per episode, which must fit in memory for training."""
    citation: NonNegative = 0.4
    """Bonus on a correct answer's reward of 1: half for reading the source, and half for also citing its file."""
    brevity: Fraction = 0.15
    """Maximum length penalty for a correct answer. The penalty is half of this at `eval.anchor_tokens`."""


TrainingConfig = SupervisedConfig | DistillationConfig | RLConfig
