"""The models of results.json. Scores and rates are percentages, and None means that no episode was graded."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ..core.errors import DataError
from ..core.fields import omit_if_default
from ..core.io import read_json_as

RESULTS_FILE_NAME = "results.json"

type Interval = tuple[float, float] | None
type Verdict = Literal["better", "worse", "not distinguishable"]


class ResultsModel(BaseModel):
    """A field with an alias is stored under the alias."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Comparison(ResultsModel):
    """The paired difference of an arm from another arm."""

    difference: float
    interval: Interval
    verdict: Verdict
    question_count: int = Field(validation_alias="questions", serialization_alias="questions")


class BudgetResults(ResultsModel):
    """One arm at one budget. Costs are means per episode."""

    accuracy: float | None
    interval: Interval
    lenient: float | None
    strict: float | None
    generated_tokens: float | None
    prompt_tokens: float | None
    tool_calls: float | None
    harness_messages: float | None = Field(validation_alias="nudges", serialization_alias="nudges")
    seconds: float | None
    parts: dict[str, float | None]
    """The accuracy on each `Task.part`."""
    metrics: dict[str, float | None] = Field(validation_alias="figures", serialization_alias="figures")
    missing_count: int = Field(validation_alias="missing", serialization_alias="missing")
    ungraded_count: int = Field(validation_alias="ungraded", serialization_alias="ungraded")
    kinds: dict[str, float | None] = omit_if_default({})
    """The accuracy on each `Task.kind`."""
    versus_controls: dict[str, Comparison] = omit_if_default({})
    """For a trained arm, the difference in accuracy from each control at this budget."""


class ArmMetadata(ResultsModel):
    """The fields of an arm that don't derive from its exam episodes."""

    method: str = ""
    study_flops: float | None = None
    """None if unknown."""
    is_trained: bool = False
    is_placebo: bool = False
    server_rendered: bool = False
    notes_hashes: list[str] = []
    problem: str = ""
    """The reason why the arm has no score."""
    key: str = ""
    """The cache key of the arm's episodes."""
    endurance: dict[str, float | None] | None = omit_if_default(None)
    endurance_missing: int | None = omit_if_default(None)
    coverage: dict[str, tuple[int, int]] = omit_if_default({})
    """The counts of covered and of all public symbols and files, from the data card of the adapter's run."""

    @property
    def is_control(self) -> bool:
        return self.is_placebo or (not self.is_trained and self.method in ("base", "rag", "bm25"))

    @property
    def is_treatment(self) -> bool:
        """Whether the arm is trained and is not a placebo."""
        return self.is_trained and not self.is_placebo


class ExpertiseResults(ResultsModel):
    expertise: float | None = None
    interval: Interval = None
    by_anchor: dict[str, float] = {}
    with_prompt_tokens: float | None = None
    weighted: float | None = None
    """The mean accuracy with `eval.budget_weights`."""


class ArmResults(ExpertiseResults, ArmMetadata):
    points: dict[str, BudgetResults]
    versus_reference: Comparison | None
    versus_placebo: dict[str, Comparison]
    tokens_to_reach: dict[str, int | None]
    """The lowest episode token limit at which the score reaches each threshold."""
    outcomes: dict[str, int]
    search_count: int = Field(validation_alias="searches", serialization_alias="searches")
    first_search_hits: float | None


class ExamSettings(ResultsModel):
    budgets: list[str]
    rollouts: int
    anchor_tokens: float
    anchor_flops: float
    grading: str


class ExamSummary(ResultsModel):
    """The results that derive from the graded episodes."""

    verdicts: list[str]
    reference: str
    question_count: int = Field(validation_alias="questions", serialization_alias="questions")
    settings: ExamSettings
    arms: dict[str, ArmResults]
    intelligence: dict[str, float]

    @property
    def task_metric_names(self) -> list[str]:
        """The metrics that environments add, except those of trajectories and papers, which have their own tables."""
        names = {name for arm in self.arms.values() for point in arm.points.values() for name in point.metrics}
        return sorted(
            name for name in names - {"returns", "oscillations"} if not name.startswith(("reach/", "recall/"))
        )


class JudgeCalibration(ResultsModel):
    passed: bool
    scores: dict[str, float]
    """The mean score of each kind of calibration answer."""
    parse_failure_share: float = Field(validation_alias="unreadable_share", serialization_alias="unreadable_share")
    model: str = ""


class ComparabilityKeys(ResultsModel):
    """Hashes that must be equal for two runs to be compared."""

    exam: str
    corpus: str
    harness: str
    judge: str | None


class Results(ExamSummary):
    model: str
    corpus: str
    judge: JudgeCalibration | None
    caveats: list[str]
    retention: dict[str, dict[str, float]]
    """The retention metrics after each training stage."""
    keys: ComparabilityKeys
    is_exam_generated: bool = omit_if_default(False)
    """Whether studyhall generated every question from the corpus."""


def read_results(directory: Path) -> Results:
    path = directory / RESULTS_FILE_NAME
    if not path.is_file():
        raise DataError(f"{directory} has no {RESULTS_FILE_NAME}. Run `studyhall run` or `studyhall eval` first.")
    return read_json_as(path, Results)
