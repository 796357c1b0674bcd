"""The views of a corpus that data sources read."""

from collections.abc import Callable
from dataclasses import dataclass

from ..corpus.documents import Corpus
from ..environments.registry import EnvironmentRouter
from .redaction import CorpusRedactor
from .splits import FactSplits


@dataclass(frozen=True)
class TrainingCorpus:
    """The `get_*` fields are lazy, so that a run whose stages are cached computes none of them."""

    original: Corpus
    """The corpus before redaction."""
    held_out_inputs: str
    """A hash of the inputs that determine what is held out."""
    get_split_inputs: Callable[[], object]
    """Returns the cache inputs that determine the training facts and their question templates."""
    get_splits: Callable[[], FactSplits]
    get_redactor: Callable[[], CorpusRedactor]
    get_router: Callable[[], EnvironmentRouter]
    """Returns the environments, with tools on the corpus without its held-out symbols."""
