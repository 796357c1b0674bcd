"""The schemas of `manifest.json` and of each stage's `summary.json`. An alias is the stored name of a field."""

from pydantic import BaseModel, ConfigDict, Field

from .errors import DataError
from .fields import omit_if_default


class StoredModel(BaseModel):
    """Keeps unknown fields, so that updating a file removes nothing that another version wrote."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)


class Compute(StoredModel):
    flops: float | None
    """None if a hosted model of unknown size was used."""
    tokens: float | None = omit_if_default(None)
    seconds: float | None = omit_if_default(None)


class SourceSummary(StoredModel):
    filter_counts: dict[str, int] = Field(alias="yield")
    compute: Compute = Compute(flops=None)


class SourceUsage(StoredModel):
    """How a training stage used one source."""

    examples: int
    tokens: int
    supervised_tokens: int
    dropped_examples: int
    dropped_tokens: int
    share: float
    repeats: float


class TrainingSummary(StoredModel):
    compute: Compute
    steps: int
    sources: dict[str, SourceUsage]


class NotesSummary(StoredModel):
    hash: str
    rejection_reason: str | None = Field(alias="problem")
    flops: float | None


class SelectionSummary(StoredModel):
    chosen: str
    expertise: dict[str, float | None]
    flops: float | None


class CorpusEntry(StoredModel):
    name: str
    origin: str
    hash: str
    commit: str | None


class ModelEntry(StoredModel):
    """Empty if only hosted models were evaluated."""

    name: str | None = None
    revision: str | None = None


class Manifest(StoredModel):
    """A field is absent from the file until the stage that sets it has run."""

    format_version: int
    corpus: CorpusEntry | None = None
    model: ModelEntry | None = None
    libraries: dict[str, str] = {}
    generator_versions: dict[str, int] = {}
    study_compute: dict[str, Compute] = {}
    source_directories: dict[str, str] = Field(default={}, alias="material")
    """The stage directory of each data source, relative to the run directory."""
    training_key: str | None = Field(default=None, alias="study")
    stages: list[str] = []
    """The directory names of the training stages, in order."""
    retention: dict[str, dict[str, float]] = {}
    selection: SelectionSummary | None = None

    def get_corpus(self) -> CorpusEntry:
        if self.corpus is None:
            raise DataError("The run's manifest.json has no `corpus` entry. Restore the file, or run again.")
        return self.corpus
