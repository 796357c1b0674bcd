"""The interface of a training data source, and the dependencies that a source receives."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from pydantic import BaseModel

from ..environments.conversation import Conversation
from ..environments.scorers.judge import Judge
from ..environments.task import Task
from ..inference.clients.base import CachedChatClient
from ..models.chat.renderer import Renderer
from ..recipes.model import ChatModelConfig
from ..recipes.schema import RestudyConfig
from ..recipes.stages import Mix, TokenMix
from .training_corpus import TrainingCorpus

if TYPE_CHECKING:
    from .sources.replay import ReplayFilter

type Row = dict[str, Any]
"""A record as it is stored in `rows.jsonl`."""
type Record = BaseModel | TextRecord | Row


class TextRecord(TypedDict):
    path: str
    text: str


class ModelRole(Enum):
    POLICY = auto()
    TEACHER = auto()
    JUDGE = auto()


@dataclass
class GenerationStats:
    filter_counts: Counter[str] = field(default_factory=Counter)
    flops: float | None = 0.0
    """None if a hosted model of unknown size was used."""

    def count_kept[T](self, records: Iterable[T]) -> Iterator[T]:
        """Yield `records`, and count each as "kept"."""
        for record in records:
            self.filter_counts["kept"] += 1
            yield record

    def take_kept[T](self, records: Iterable[T], target_count: int) -> Iterator[T]:
        """Yield `records` until `target_count` have passed the contamination filter, which updates the counts."""
        return self.count_kept(takewhile(lambda _: self.filter_counts["kept"] < target_count, records))


class ModelProvider(Protocol):
    """The models that a source may use. No model is resolved before a method is called."""

    seed: int
    teacher_config: ChatModelConfig | None
    judge_config: ChatModelConfig | None

    def get_base_identity(self) -> object:
        """Return the cache inputs that identify the base model's files."""

    def get_policy_identity(self) -> object:
        """Return the cache inputs that determine the base model's replies."""

    def get_renderer(self) -> Renderer: ...
    def create_student_client(
        self, thinking: bool | None, max_tokens: int, temperature: float | None = None
    ) -> CachedChatClient: ...
    def create_teacher_client(self, config: ChatModelConfig) -> CachedChatClient: ...
    def create_judge(self) -> Judge: ...
    def compute_flops(self, token_count: int, config: ChatModelConfig | None = None) -> float | None: ...
    def build_notes(self, kind: str) -> tuple[str, float | None]:
        """Return the notes of `kind` and the FLOPs spent on them."""
        ...

    def get_notes_inputs(self, kind: str) -> object:
        """Return the cache inputs of the notes of `kind`."""


class DataSource(ABC):
    """A generator of training records. The builder applies the contamination filter to all of them."""

    name: str
    """Names the stage directory and the manifest entry. It is never parsed."""
    mix_name: str
    """The key in a mix and the label in metrics. Defaults to `name`."""
    mix_type: type[Mix] = TokenMix
    record_type: type[TextRecord] | type[Conversation] | type[Task]
    required_models: frozenset[ModelRole] = frozenset()
    counts_toward_epoch: bool = True
    is_general: bool = False
    """The records are independent of the corpus, so a re-study replays them all. They are in `messages.jsonl`."""
    is_replayed: bool = True
    """Whether a re-study trains on the previous run's records. If not, the source keeps its whole share."""
    quotes_corpus: bool = True
    """Whether its raw text, system prompts and tool results are corpus text, which a gold answer may also quote."""
    is_on_policy: bool = False
    """The records are sampled before each training stage, and not in datagen."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls) and "mix_name" not in vars(cls):
            cls.mix_name = cls.name

    @abstractmethod
    def get_cache_inputs(self) -> object:
        """Return all that the records depend on. The builder adds the corpus and the exam."""

    @abstractmethod
    def generate_records(self, stats: GenerationStats) -> Iterable[Record]:
        """Return records of `record_type`, and update `stats`."""

    def get_skip_reason(self) -> str | None:
        """Return why this corpus or recipe can't have this source, if so. A mix then omits it and says so."""
        return None

    def build_exam(self) -> list[Task]:
        """Return tasks that this source holds out of its records, as a part of the generated exam."""
        return []

    def check_exam(self, exam: Sequence[Task]) -> None:  # noqa: B027
        """Raise DataError if training on this source invalidates the user's `exam`."""

    def check_prerequisites(self) -> None:  # noqa: B027
        """Raise a StudyError if the records cannot be generated on this machine."""

    def format_size_estimate(self) -> str:
        """Return the size for a dry run, which does not generate the records of a source that requires a model."""
        return "unknown until generated"

    def get_restudy_scale(self, config: RestudyConfig) -> float:
        """Return the factor for this source's share in a re-study."""
        return 1

    @property
    def requires_verified_replay(self) -> bool:
        """Whether a previous run's records are replayed only if they passed their unit tests."""
        return False

    def refresh_rows(self, rows: Iterable[Row], replay_filter: "ReplayFilter") -> Iterable[Row | None]:
        """Return `refresh_row` of each of `rows`. Override this if a batch is cheaper."""
        return (self.refresh_row(row, replay_filter) for row in rows)

    def refresh_row(self, row: Row, replay_filter: "ReplayFilter") -> Row | None:
        """Return a previous run's `row` as a re-study trains on it, or None if the new corpus invalidates it."""
        if self.is_general:
            return row
        if self.record_type is TextRecord:
            return replay_filter.refresh_document(row)
        return replay_filter.refresh_pair(row) if self.record_type is Task else replay_filter.refresh_episode(row)


@dataclass
class CorpusSource(DataSource):
    """The base class of registered sources. A subclass adds one field for each recipe section that it reads."""

    corpus: TrainingCorpus
    models: ModelProvider

    def get_student_inputs(self) -> object:
        """Return the cache inputs of a source that samples from the base model."""
        return self.models.get_policy_identity(), self.models.seed


def sum_flops(costs: Iterable[float | None]) -> float | None:
    """Return the sum of `costs`, or None if any of them is unknown."""
    costs = list(costs)
    return None if None in costs else sum(filter(None, costs))
