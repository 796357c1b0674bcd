"""The state that all commands share: the recipe, the corpus, the models and the run directory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from ..core.console import log_info
from ..core.hardware import Hardware, has_gpu
from ..core.hashing import compute_hash
from ..core.metrics import MetricsLogger
from ..core.run_directory import RunDirectory
from ..corpus.documents import Corpus, load_corpus
from ..corpus.symbols.index import SymbolIndex
from ..datagen.contamination import ContaminationFilter, exclude_generated_exams
from ..datagen.facts.questions import QuestionFormatter
from ..datagen.redaction import CorpusRedactor
from ..datagen.splits import FactSplits
from ..datagen.templates import PROMPTS
from ..datagen.training_corpus import TrainingCorpus
from ..environments.base import EnvironmentContext
from ..environments.exam_text import exclude_exam_documents
from ..environments.registry import EnvironmentRouter
from ..environments.sandbox import Sandbox, create_sandbox
from ..environments.scorers.judge import Judge
from ..environments.task import Task
from ..environments.tools.base import CorpusToolset
from ..environments.tools.registry import create_toolset
from ..environments.training import TrainingEnvironment
from ..eval.exams import load_exam
from ..inference.clients.factory import ChatClientFactory
from ..inference.engine_manager import EngineManager, EngineRequirements
from ..inference.policy_model import PolicyModel
from ..models.pretrained import get_chat_identity
from ..recipes.loader import load_recipe
from ..recipes.model import ChatModelConfig
from ..recipes.schema import Recipe
from .previous_run import PreviousRun

DEFAULT_RUNS_DIRECTORY = Path("checkpoints")


def get_default_recipe() -> str:
    name = "practice" if has_gpu() else "laptop"
    log_info(f"Using the {name} recipe, since this machine has {'a' if has_gpu() else 'no'} GPU.")
    return name


def choose_recipe(recipe: str | Path | None, overrides: Sequence[str]) -> Recipe:
    return load_recipe(recipe or get_default_recipe(), overrides)


@dataclass(frozen=True)
class RunContext:
    """A copy from `dataclasses.replace` has its own engine, so make copies before anything is generated."""

    recipe: Recipe
    index: SymbolIndex
    user_exam: list[Task]
    previous_run: PreviousRun | None
    directory: RunDirectory
    hardware: Hardware
    policy: PolicyModel
    engine_requirements: EngineRequirements

    @cached_property
    def engine_manager(self) -> EngineManager:
        return EngineManager(self.policy, self.hardware, self.engine_requirements)

    @cached_property
    def client_factory(self) -> ChatClientFactory:
        return ChatClientFactory(self.engine_manager)

    @property
    def corpus(self) -> Corpus:
        return self.index.corpus

    @cached_property
    def sandbox(self) -> Sandbox | None:
        return create_sandbox(self.recipe.sandbox, self.corpus)

    @cached_property
    def toolset(self) -> CorpusToolset:
        return create_toolset(self.index, self.recipe.harness, self.sandbox)

    @cached_property
    def splits(self) -> FactSplits:
        recipe, previous_snapshot = self.recipe, self.previous_run.snapshot if self.previous_run else None
        question_count = 0 if self.user_exam else recipe.eval.questions
        return FactSplits(
            self.index,
            recipe.data.ast,
            question_count,
            self.policy.base.count_tokens,
            recipe.selection.questions,
            previous_snapshot,
        )

    @cached_property
    def redactor(self) -> CorpusRedactor:
        return CorpusRedactor(self.splits)

    @cached_property
    def question_formatter(self) -> QuestionFormatter:
        return QuestionFormatter(self.splits)

    @cached_property
    def training_corpus(self) -> TrainingCorpus:
        return TrainingCorpus(
            self.corpus,
            self.held_out_inputs,
            lambda: self.split_inputs,
            lambda: self.splits,
            lambda: self.redactor,
            cache(lambda: self.create_environment(has_rubrics=False).router),
        )

    @cached_property
    def contamination_filter(self) -> ContaminationFilter:
        return ContaminationFilter(self.user_exam, self.splits.mentions_held_out_symbol)

    @cached_property
    def held_out_inputs(self) -> str:
        """A hash of the inputs that determine what is held out of the training data."""
        exam = self.user_exam or (self.recipe.eval.questions, self.recipe.data.ast.kinds)
        return compute_hash(self.corpus.hash, exam, self.previous_run and self.previous_run.manifest.training_key)

    @cached_property
    def split_inputs(self) -> object:
        """`held_out_inputs`, plus the inputs that determine the training facts and their question templates."""
        ast_config = self.recipe.data.ast
        return (
            self.held_out_inputs,
            ast_config,
            PROMPTS.read_templates("wordings*"),
            ast_config.token_budget and self.policy.base.identity,
        )

    @property
    def grader(self) -> ChatModelConfig | None:
        """The model that grades the rubrics of training tasks."""
        return self.recipe.judge or self.recipe.teacher

    def create_judge(self) -> Judge:
        assert self.grader is not None
        return Judge(self.client_factory.create_chat_client(self.grader), get_chat_identity(self.grader))

    def create_router(self, judge: Judge | None = None, toolset: CorpusToolset | None = None) -> EnvironmentRouter:
        """Return the environments, by default with tools on the whole corpus."""
        toolset = toolset or self.toolset
        context = EnvironmentContext(self.index, toolset, judge, self.recipe.eval.run_code, self.sandbox)
        return EnvironmentRouter(context)

    def create_environment(self, has_rubrics: bool) -> TrainingEnvironment:
        recipe = self.recipe
        toolset = create_toolset(self.redactor.redacted_index, recipe.harness, self.sandbox)
        router = self.create_router(self.create_judge() if has_rubrics else None, toolset)
        return TrainingEnvironment(router, recipe.data.tasks.budgets or recipe.eval.budgets, recipe.eval.grading)

    def create_metrics_logger(self, stage: str) -> MetricsLogger:
        wandb, run_name = self.recipe.wandb, self.directory.path.resolve().name
        wandb_config = self.recipe.model_dump(include={"name", "model", "seed", "lora", "cpt", "sft", "opd", "rl"})
        return MetricsLogger(run_name, stage, wandb.project, wandb.entity, wandb.log_text, wandb_config)


def load_run_context(
    corpus_location: str | Path,
    recipe: Recipe,
    output_directory: str | Path | None = None,
    hardware: Hardware | None = None,
    stage_directory: Path | None = None,
    reference_run: Path | None = None,
) -> RunContext:
    """Load the corpus and the exam. `reference_run` is a run directory whose model revision is reused."""
    user_exam = load_exam(recipe.eval.exam) if recipe.eval.exam else []
    previous_run = PreviousRun(recipe.restudy.of) if recipe.restudy.of else None
    corpus = exclude_exam_documents(load_corpus(corpus_location, recipe.corpus), recipe.eval.exam, user_exam)
    corpus = exclude_generated_exams(corpus)
    if previous_run:
        # The adapter was trained with this corpus name, even if the new version's directory has another.
        corpus = replace(corpus, name=previous_run.manifest.get_corpus().name)
    default_path = DEFAULT_RUNS_DIRECTORY / f"{corpus.name}-{recipe.name}"
    directory = RunDirectory(Path(output_directory).expanduser() if output_directory else default_path, stage_directory)
    # A run directory stays pinned to its first model revision, even after the hub repository changes.
    pinning_directory = previous_run.directory if previous_run else directory
    if reference_run:
        pinning_directory = RunDirectory(reference_run)
    pinned_model = pinning_directory.read_manifest().model
    revision = pinned_model.revision if pinned_model and pinned_model.name == recipe.model else None
    return RunContext(
        recipe,
        SymbolIndex(corpus),
        user_exam,
        previous_run,
        directory,
        hardware or Hardware(),
        PolicyModel(recipe.model, recipe.harness, revision),
        EngineRequirements(recipe.lora.rank),
    )
