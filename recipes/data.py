"""Recipe keys for training data."""

import re
from typing import Literal

from pydantic import ConfigDict, Field, JsonValue, PositiveInt, field_validator, model_validator

from .base import BaseConfig, Fraction, Positive
from .history import HistoryDataConfig
from .self_study import SelfStudyDataConfig
from .stages import Budgets, PromptMix, TaskMix, TokenMix
from .usage import UsageDataConfig

FactKind = Literal[
    "location",
    "signature",
    "default",
    "base",
    "raises",
    "docstring",
    "import",
    "methods",
    "fields",
    "subclasses",
    "overrides",
    "caller",
    "callee",
    "constant",
    "members",
    "decorators",
    "tests",
    "message",
    "base_file",
    "error_base",
]
ColumnName = Literal["text", "path", "messages", "tools", "system", "history", "prompt", "input", "completion", "kind"]
Topic = Literal["behaviour", "usage", "debugging", "cross-file"]


class AstDataConfig(BaseConfig):
    kinds: list[FactKind] | None = Field(default=None, min_length=1)
    """The fact kinds to generate pairs for; all if unset."""
    wordings: PositiveInt = 3
    """Question templates per fact."""
    token_budget: PositiveInt | None = None
    """Token limit for all pairs together. The most important symbols are included first."""
    recall: bool = False
    """If the exam uses thinking, a pair's reasoning quotes the evidence lines. Otherwise pairs have no thinking."""


class PracticeDataConfig(BaseConfig):
    episodes: PositiveInt = 2000
    """Scripted search episodes to generate."""
    max_tokens: PositiveInt = 4096
    """Episodes with more tokens after the system prompt are dropped."""
    casual: Fraction = 0.6
    """Share of questions with informal wording."""
    missing: Fraction = 0.04
    """Share of questions about symbols that don't exist."""
    changed: Fraction = 0.4
    """Share of episodes on defaults whose source has a mutated value. 0 also disables injected `raise` statements."""
    studied: Fraction = 0.2
    """Share of questions on facts that are also in the AST pairs."""


class TaskDataConfig(BaseConfig):
    practice: PositiveInt = 8000
    """Short-answer tasks to generate for `own` episodes and for `rl`."""
    teacher: PositiveInt = 500
    """Usage and debugging tasks with rubrics to request from the teacher, if a mix gives them a share."""
    budgets: Budgets | None = None
    """Budgets for training tasks; `eval.budgets` if unset."""


class OwnDataConfig(BaseConfig):
    mix: TaskMix = TaskMix()
    tasks: PositiveInt = 1000
    """Tasks to sample per round, each at one budget."""
    samples: PositiveInt = 4
    """Episodes per task. The shortest correct one is kept."""
    temperature: Positive = 1.0
    """Overrides `harness.sampling.temperature`."""
    min_score: Fraction = 0.7
    """Minimum share of a rubric, or of the relevant papers, for an episode to count as correct."""
    first_round: PositiveInt = 1
    """The first round that samples. Set 2 for a model that can't search until it has trained on scripted episodes."""


class ExplanationDataConfig(BaseConfig):
    count: PositiveInt = 2000
    """Explanations to generate, before filters."""
    context_chars: PositiveInt = 12000
    """Source characters in the prompt of an explanation, and of the teacher for `opd.mix.with_source`."""
    max_tokens: PositiveInt = 4096
    """Token limit per explanation, including thinking."""


class GeneralDataConfig(BaseConfig):
    prompts: PositiveInt = 1000
    """Prompts of `datasets.tulu3` for the base model to answer."""
    max_tokens: PositiveInt = 4096
    """Token limit per answer. Truncated answers are dropped."""


class TeacherDataConfig(BaseConfig):
    pairs: PositiveInt = 10000
    """Pairs to request, before filters."""
    pairs_per_call: PositiveInt = 4
    """Pairs per request."""
    topics: list[Topic] = Field(default=["behaviour", "usage", "debugging", "cross-file"], min_length=1)
    """Question topics."""
    answered_by: Literal["teacher", "student"] = "teacher"
    """`student` follows the paper: the studied model answers with the source in its context."""
    thinking: bool = False
    """Whether the student thinks before it answers."""
    answer_tokens: PositiveInt = 4096
    """Token limit per student answer."""
    context_chars: PositiveInt = 24000
    """Source characters per request."""
    token_budget: PositiveInt = 20_000_000
    """Hard limit on the teacher's total prompt and reply tokens."""


class MbppDataConfig(BaseConfig):
    problems: PositiveInt | None = None
    """Problems of the training split to use; all 374 if unset."""
    samples: PositiveInt = 1
    """Traces sampled per problem."""
    max_tokens: PositiveInt = 8192
    """Token limit per trace."""
    verify: bool = True
    """Keep only traces that pass their tests in the sandbox."""


class DataConfig(BaseConfig):
    ast: AstDataConfig = AstDataConfig()
    practice: PracticeDataConfig = PracticeDataConfig()
    teacher: TeacherDataConfig = TeacherDataConfig()
    explanations: ExplanationDataConfig = ExplanationDataConfig()
    tasks: TaskDataConfig = TaskDataConfig()
    own: OwnDataConfig = OwnDataConfig()
    mbpp: MbppDataConfig = MbppDataConfig()
    tulu3: GeneralDataConfig = GeneralDataConfig()
    self_study: SelfStudyDataConfig = SelfStudyDataConfig()
    history: HistoryDataConfig = HistoryDataConfig()
    usage: UsageDataConfig = UsageDataConfig()


class UserDatasetConfig(BaseConfig):
    path: str = Field(min_length=1)
    """A JSONL, JSON, CSV, Parquet or text file, or a hub id with an optional `@revision`. `datasets.NAME` sets it."""
    columns: dict[ColumnName, str] = {}
    """The file's own name for each [column](own-data.md#formats), such as `{prompt: title, completion: body}`."""
    encoding: str | None = None
    """The encoding of a file that is not Unicode, such as `cp1252`."""
    subset: str | None = None
    """The configuration of a hub data set."""
    split: str = "train"
    """The split of a hub data set."""
    limit: PositiveInt | None = None
    """Read only the first N rows."""
    skip_invalid: bool = False
    """Count and skip a row that can't be converted. By default it is an error."""

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("expected the name of a text encoding, such as cp1252 or shift_jis") from None
        return encoding


class DatasetsConfig(BaseConfig):
    """The public data sets are fields. Any other key is a user's data set, which a mix can name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, UserDatasetConfig] = Field(init=False)  # pyright: ignore[reportIncompatibleVariableOverride]

    mbpp: str = "google-research-datasets/mbpp"
    """Hub id or local file."""
    tulu3: str = "allenai/tulu-3-sft-mixture"
    """Hub id, local file, or `builtin`: a few short, model-written prompts."""
    openthoughts: str = "open-thoughts/OpenThoughts-114k"
    """Hub id or local file."""

    @model_validator(mode="before")
    @classmethod
    def _validate_names(cls, values: JsonValue) -> JsonValue:
        for name in values.keys() - cls.model_fields.keys() if isinstance(values, dict) else ():
            if not re.fullmatch(r"\w[\w-]{0,63}", str(name)):
                raise ValueError("a name must have 1 to 64 letters, digits, underscores or hyphens")
            if any(mix_type.has_source(name) for mix_type in (TokenMix, PromptMix, TaskMix)):
                raise ValueError(f"{name} is already the name of a source; choose another, such as my_{name}")
        return values

    def get_user_datasets(self) -> dict[str, UserDatasetConfig]:
        return self.__pydantic_extra__
