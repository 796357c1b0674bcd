"""The sources that a mix can name, and the recipe sections that each receives."""

from collections.abc import Callable
from dataclasses import dataclass

from ..recipes.stages import Mix
from .source import CorpusSource, DataSource, ModelProvider
from .sources.demonstrations import DemonstrationSource, PracticeTaskSource
from .sources.distillation_prompts import (
    HintedPromptSource,
    MbppPromptSource,
    NotesPromptSource,
    OpenThoughtsPromptSource,
    Tulu3PromptSource,
)
from .sources.explanations import ExplanationSource
from .sources.fact_qa import FactQASource
from .sources.general import GeneralAnswerSource
from .sources.history import CommitPairSource, HistorySource, HistoryTaskSource
from .sources.mbpp import MbppSource
from .sources.raw_text import CodeSource, DocsSource
from .sources.rejection_sampling import RejectionSamplingSource
from .sources.rubric_tasks import RubricTaskSource
from .sources.self_study import SelfStudySource, SelfStudyTaskSource
from .sources.teacher_qa import TeacherQASource
from .sources.usage import UsageSource, UsageTaskSource
from .training_corpus import TrainingCorpus


@dataclass(frozen=True)
class _Registration:
    source_type: type[CorpusSource]
    recipe_keys: dict[str, str]


_REGISTRATIONS: dict[tuple[type[Mix], str], _Registration] = {}


def register_source(source_type: type[CorpusSource], **recipe_keys: str) -> None:
    """Make `source_type` available in mixes. `recipe_keys` maps each of its own fields to a dotted recipe key."""
    key = source_type.mix_type, source_type.mix_name
    if key in _REGISTRATIONS or any(entry.source_type.name == source_type.name for entry in _REGISTRATIONS.values()):
        raise ValueError(
            f"A source with name={source_type.name!r} or mix_name={source_type.mix_name!r} is already registered."
        )
    _REGISTRATIONS[key] = _Registration(source_type, recipe_keys)
    source_type.mix_type.allow_name(source_type.mix_name)


def is_builtin_source(source: DataSource) -> bool:
    return type(source).__module__.startswith(f"{__package__}.")


def create_source(
    mix_type: type[Mix],
    mix_name: str,
    corpus: TrainingCorpus,
    models: ModelProvider,
    get_recipe_value: Callable[[str], object],
) -> CorpusSource:
    """Return the source that `mix_name` denotes in a `mix_type`. `get_recipe_value` resolves a dotted recipe key."""
    registration = _REGISTRATIONS[mix_type, mix_name]
    sections = {field: get_recipe_value(key) for field, key in registration.recipe_keys.items()}
    return registration.source_type(corpus, models, **sections)


register_source(CodeSource)
register_source(DocsSource)
register_source(FactQASource, config="data.ast", thinking="harness.thinking")
register_source(TeacherQASource, config="data.teacher")
register_source(ExplanationSource, config="data.explanations")
register_source(
    DemonstrationSource,
    config="data.practice",
    validation_question_count="selection.questions",
    harness_config="harness",
)
register_source(SelfStudySource, config="data.self_study")
register_source(SelfStudyTaskSource, config="data.self_study")
register_source(UsageSource, config="data.usage", sandbox_config="sandbox")
register_source(UsageTaskSource, config="data.usage", sandbox_config="sandbox")
register_source(RejectionSamplingSource, config="data.own")
register_source(MbppSource, config="data.mbpp", location="datasets.mbpp")
register_source(CommitPairSource, config="data.history", harness_config="harness")
register_source(HistorySource, config="data.history", harness_config="harness", sandbox_config="sandbox")
register_source(HistoryTaskSource, config="data.history", harness_config="harness", sandbox_config="sandbox")
register_source(GeneralAnswerSource, config="data.tulu3", location="datasets.tulu3")
register_source(
    PracticeTaskSource,
    config="data.practice",
    validation_question_count="selection.questions",
    task_count="data.tasks.practice",
)
register_source(RubricTaskSource, task_count="data.tasks.teacher", context_chars="data.teacher.context_chars")
register_source(Tulu3PromptSource, stage="opd", location="datasets.tulu3")
register_source(OpenThoughtsPromptSource, stage="opd", location="datasets.openthoughts")
register_source(MbppPromptSource, stage="opd", location="datasets.mbpp")
register_source(
    HintedPromptSource,
    stage="opd",
    context_chars="data.explanations.context_chars",
    system_prompt="harness.system_prompt",
)
register_source(
    NotesPromptSource,
    stage="opd",
    context_chars="data.explanations.context_chars",
    system_prompt="harness.system_prompt",
)
