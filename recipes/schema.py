"""The recipe, with each key's type and default. docs/recipe-keys.md is generated from it."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails

from ..core.fields import omit_if_default
from ..core.urls import strip_url_credentials
from .base import BaseConfig, NonNegative, Positive
from .data import DataConfig, DatasetsConfig
from .model import ChatModelConfig, SamplingConfig
from .stages import Budgets, DistillationConfig, Mix, RLConfig, SupervisedConfig, TrainingConfig
from .usage import SandboxConfig

SKIP_SOURCE_CHECK = "skip_source_check"
"""A validation context under which a mix may name the source of a plugin that is not imported."""


class CorpusFilter(BaseConfig):
    include: list[str] = []
    """Patterns in .gitignore syntax. If there are any, only matching files are read."""
    exclude: list[str] = []
    """Patterns of files to exclude."""
    commit: str | None = None
    """The commit for a git URL without `@commit`. A checkout at another commit is rejected."""


class HarnessConfig(BaseConfig):
    verbatim_fields = frozenset({"system_prompt"})

    system_prompt: str | None = omit_if_default(None)
    """Plain text that replaces "You answer questions about CORPUS." in training, `eval` and `ask`."""
    protocol: Literal["auto", "native", "text"] = "auto"
    """Tool call format. `auto` is `native` if the chat template supports tools."""
    thinking: bool = True
    """Enables thinking. Ignored if the chat template doesn't support it."""
    context_tokens: PositiveInt = 131072
    """Token limit for prompt plus reply; the model's limit applies if it is lower."""
    grep_matches: PositiveInt = 50
    """Maximum matches per grep call."""
    glob_paths: PositiveInt = 200
    """Maximum paths per glob call."""
    read_lines: PositiveInt = 200
    """Maximum lines per read_file call."""
    search_hits: NonNegativeInt = omit_if_default(0)
    """Hits per call of `search`, which ranks symbols, documentation and tests. 0 removes that tool."""
    issue_lines: PositiveInt = omit_if_default(400)
    """Lines of an issue in a localization prompt, for every arm. `search` ranks files by the whole issue."""
    rag_passages: PositiveInt = omit_if_default(5)
    """Passages in the prompt of the `rag` arm."""
    rag_chars: PositiveInt = omit_if_default(1500)
    """Character limit for each of those passages."""
    search_papers: PositiveInt = 20
    """Maximum papers per search of a literature corpus."""
    abstract_chars: NonNegativeInt = 400
    """Characters of each abstract in a search's output."""
    output_chars: PositiveInt = 20000
    """Character limit for any tool output."""
    sampling: SamplingConfig = SamplingConfig(top_p=0.95, top_k=20, presence_penalty=1.5, max_tokens=32768)

    @field_validator("system_prompt")
    @classmethod
    def _strip_system_prompt(cls, system_prompt: str | None) -> str | None:
        return (system_prompt or "").strip() or None

    @field_validator("sampling", mode="before")
    @classmethod
    def _merge_sampling_defaults(cls, value: object) -> object:
        defaults = cls.model_fields["sampling"].default.model_dump()
        return defaults | value if isinstance(value, dict) else value


class AdapterConfig(BaseConfig):
    rank: PositiveInt = 128
    """LoRA rank of every linear module in the text layers."""
    alpha: Positive = 32
    """The update is scaled by alpha / rank."""
    start_from: str | None = None
    """A PEFT adapter or run directory to continue training. Its largest rank and its alpha must match."""


class RetentionConfig(BaseConfig):
    prompts: NonNegativeInt = 64
    """Held-out general prompts from `datasets.tulu3`. 0 disables the check."""
    dataset: str | None = None
    """A hub id or file to use for these prompts instead."""
    max_tokens: PositiveInt = 2048
    """Token limit per answer."""
    mbpp_problems: NonNegativeInt = 0
    """Problems of MBPP's test split for pass@1."""


class SelectionConfig(BaseConfig):
    questions: NonNegativeInt = 0
    """Size of the validation split that selects the final adapter. 0 selects the last checkpoint."""
    snapshots: NonNegativeInt = 2
    """Candidate checkpoints from the second half of each stage, in addition to its last step."""
    budgets: Budgets | None = None
    """Budgets of the validation exam; `eval.budgets` if unset."""


class RestudyConfig(BaseConfig):
    of: str | None = None
    """The run directory for a previous version of the corpus. `--from` sets it."""
    effort: Annotated[float, Field(gt=0, le=1)] = 0.25
    """Scales each stage's `max_steps`."""
    replay: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Share of each source replayed from previous data that is still valid."""
    practice: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Scales the share of scripted episodes, because the adapter is already trained to search."""
    rate: Positive = 0.7
    """Scales each learning rate, because a restart at the full rate causes forgetting."""


class EnduranceConfig(BaseConfig):
    questions: Annotated[int, Field(ge=8)] = 40
    """Questions up to the scenario's announced end."""
    overtime: PositiveInt = 5
    """Questions after the announced end."""
    context_tokens: PositiveInt = 16384
    """Above this length, the agent's notes replace the conversation. At most half the model's context."""
    compactions: PositiveInt = 8
    """Maximum compactions. The episode ends if it needs another."""


class EvalConfig(BaseConfig):
    exam: str | None = None
    """A file, or `studybench:dspy` or `studybench:openclaw`. If unset, an exam is generated from the corpus."""
    questions: NonNegativeInt = 50
    """Questions in each of the two parts of a generated exam that ask for facts from the syntax tree."""
    limit: PositiveInt | None = None
    """Evaluate only N questions: the first N of a file, or some from each part of a generated exam."""
    budgets: Budgets = ["direct", "k5", "k20", "k20-forced"]
    """Each is `direct`, `kN` or `kN-forced`."""
    arms: list[str] = Field(default=["base", "adapter"], min_length=1)
    """The arms to evaluate. The reference is the better of `base` and `rag` if `rag` is listed, else the first."""
    hosted: dict[str, ChatModelConfig] = {}
    """Other models, keyed by their names in `arms`."""
    placebo: str | None = None
    """For the `placebo` arm: another corpus to train this recipe on, or the directory of such a run."""
    endurance: EnduranceConfig | None = None
    rollouts: PositiveInt = 3
    """Episodes per question and budget."""
    anchor_tokens: Positive = 3000
    """The anchor of the expertise integral. Choose it before the run."""
    anchor_flops: Positive = 1e16
    """The anchor of the intelligence integral."""
    budget_weights: dict[str, NonNegative] | None = None
    """Also report a weighted mean of the budgets' scores."""
    grading: Literal["lenient", "strict"] = "lenient"
    """The rubric score used in the report, the `rl` reward and `own` episodes. Both scores are recorded."""
    run_code: bool = False
    """Strict grading also runs an answer's Python in the sandbox."""
    notes_steps: PositiveInt = 50
    """Forced tool steps before a cheatsheet is written."""
    notes_tokens: PositiveInt = 4096
    """Token limit for a cheatsheet, a study guide or a repository map."""

    @model_validator(mode="after")
    def _validate_budgets(self) -> Self:
        if duplicate_budgets := [budget for budget in self.budgets if self.budgets.count(budget) > 1]:
            raise ValueError(f"budgets lists {duplicate_budgets[0]} more than once")
        weights = self.budget_weights
        if unknown_budgets := [budget for budget in weights or () if budget not in self.budgets]:
            raise ValueError(
                f"budget_weights has {unknown_budgets[0]}, which is not in budgets=[{','.join(self.budgets)}]"
            )
        if weights is not None and not sum(weights.values()):
            raise ValueError("budget_weights must give a positive weight to at least one budget")
        return self


class WandbConfig(BaseConfig):
    project: str | None = None
    """W&B logging is disabled unless this is set."""
    entity: str | None = None
    """User or team."""
    log_text: bool = False
    """Also send exam questions and answers."""


class Recipe(BaseConfig):
    name: Annotated[str, AfterValidator(strip_url_credentials)] = "custom"
    """Used in directory names. Defaults to the recipe file's name."""
    model: str = "Qwen/Qwen3.5-9B"
    """Hub id, with an optional `@revision`, or a directory."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds training and sampling."""
    plugins: list[str] = omit_if_default([])
    """Module names or `.py` files that [register](plugins.md) sources, environments or objectives."""
    corpus: CorpusFilter = CorpusFilter()
    harness: HarnessConfig = HarnessConfig()
    sandbox: SandboxConfig = SandboxConfig()
    teacher: ChatModelConfig | None = None
    judge: ChatModelConfig | None = None
    data: DataConfig = DataConfig()
    datasets: DatasetsConfig = DatasetsConfig()
    lora: AdapterConfig = AdapterConfig()
    cpt: SupervisedConfig | None = None
    sft: SupervisedConfig | None = None
    opd: DistillationConfig | None = None
    rl: RLConfig | None = None
    selection: SelectionConfig = SelectionConfig()
    restudy: RestudyConfig = RestudyConfig()
    retention: RetentionConfig = RetentionConfig()
    eval: EvalConfig = EvalConfig()
    wandb: WandbConfig = WandbConfig()

    @field_validator("eval")
    @classmethod
    def _share_token_limit(cls, config: EvalConfig, info: ValidationInfo) -> EvalConfig:
        """Default `max_tokens` of each `eval.hosted` model to the limit of the local arms."""
        if "harness" not in info.data:  # Its own validation failed.
            return config
        max_tokens = info.data["harness"].sampling.max_tokens
        hosted = {name: model.copy_with_default_limit(max_tokens) for name, model in config.hosted.items()}
        return config.model_copy(update={"hosted": hosted})

    @model_validator(mode="after")
    def _check_mix_names(self, info: ValidationInfo) -> Self:
        if info.context == SKIP_SOURCE_CHECK:
            return self
        mixes, datasets = self._get_mixes(), self.datasets.get_user_datasets()
        errors: list[InitErrorDetails] = [
            {"type": "extra_forbidden", "loc": (*key.split("."), name), "input": share}
            for key, mix in mixes.items()
            for name, share in mix
            if not mix.has_source(name) and name not in datasets
        ]
        if errors:
            raise ValidationError.from_exception_data(type(self).__name__, errors)
        if unused_names := datasets.keys() - {name for mix in mixes.values() for name, _ in mix}:
            name = min(unused_names)
            raise ValueError(
                f"datasets.{name} is in no mix. Give it a share, as in sft.mix.{name}=0.2, or a share of 0. "
                f"The built-in data sets are {', '.join(DatasetsConfig.model_fields)}"
            )
        return self

    @model_validator(mode="after")
    def _require_search_tool(self) -> Self:
        names = {name for mix in self._get_mixes().values() for name in mix.get_shares()} & {
            "self_study",
            "history",
            "usage",
        }
        if names and not self.harness.search_hits:
            raise ValueError(f"the source {min(names)} needs the search tool; set harness.search_hits, such as to 8")
        return self

    def _get_mixes(self) -> dict[str, Mix]:
        stages = ((name, stage) for name, stage in self if isinstance(stage, TrainingConfig))
        return {**{f"{name}.mix": stage.mix for name, stage in stages}, "data.own.mix": self.data.own.mix}

    def get_stages(self) -> dict[str, TrainingConfig]:
        """Return the config of each training stage and round by name, in execution order."""
        sections = {"cpt": self.cpt, "sft": self.sft, "opd": self.opd, "rl": self.rl}
        return {
            f"{name}{round_number if round_number > 1 else ''}": stage
            for name, stage in sections.items()
            for round_number in range(1, getattr(stage, "rounds", 1) + 1)
            if stage
        }
