"""The end-to-end pipeline: load the corpus, generate data, train, evaluate and write the report."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..core.console import is_main_process, log_info
from ..core.errors import ConfigError
from ..core.hardware import Hardware
from ..core.hashing import compute_hash
from ..core.manifest import CorpusEntry, ModelEntry
from ..core.run_directory import RunDirectory, check_output_directory
from ..core.stage_cache import GENERATOR_VERSIONS
from ..inference.engine_manager import EngineRequirements
from ..models.lora.adapter import find_adapter
from ..models.lora.adapter_config import read_adapter
from ..models.pretrained import PretrainedModelRef
from ..recipes.stored_code import is_stored_recipe
from .context import RunContext, choose_recipe, load_run_context
from .preflight import check_endpoints, get_rollout_training_bytes
from .stages.data import DatasetBuilder
from .stages.placebo import Placebo
from .stages.training import TrainingPipeline
from .stages.training_checks import check_training_config
from .stored_recipe import save_recipe

if TYPE_CHECKING:
    from .stages.evaluation import Evaluator

LIBRARIES = ("studyhall", "torch", "transformers", "trl", "peft", "accelerate", "datasets")


def run(
    corpus: str | Path,
    overrides: Sequence[str] = (),
    *,
    recipe: str | Path | None = None,
    out: str | Path | None = None,
    until: Literal["datagen", "train", "eval"] = "eval",
    dry_run: bool = False,
    hardware: Hardware | None = None,
    stages: Path | None = None,
    earlier: str | Path | None = None,
) -> Path:
    """Run the pipeline through `until`, and return the run directory.

    Completed stages are skipped, and an interrupted stage is resumed.
    If `earlier` names a run directory, train only on what has changed in the corpus since that run.
    """
    if (Path(corpus).expanduser() / ".studyhall").exists():
        corpus, earlier = (
            RunDirectory.open_existing(Path(corpus).expanduser()).read_manifest().get_corpus().origin,
            corpus,
        )
    if earlier:
        recipe = recipe or RunDirectory.open_existing(Path(earlier).expanduser()).path / "config.yaml"
        overrides = [f"restudy.of={json.dumps(str(earlier))}", "corpus.commit=null", *overrides]
    run_context = load_run_context(corpus, choose_recipe(recipe, overrides), out, hardware, stages)
    run_context, placebo = _plan_run(run_context, will_train=until != "datagen", is_explicit=out is not None)
    dataset_builder = DatasetBuilder(run_context)
    dataset_builder.log_skipped_sources()
    dataset_builder.check_prerequisites()
    pipeline, evaluator = TrainingPipeline(dataset_builder), None
    if until == "eval":
        from .stages.evaluation import Evaluator

        stage_adapters = {name: path / "adapter" for name, path in pipeline.paths.items()}
        evaluator = Evaluator(
            run_context, {"adapter": run_context.directory.adapter}, stage_adapters | placebo.adapters, dataset_builder
        )
    will_generate = dataset_builder.will_generate or (until != "datagen" and pipeline.will_generate)
    if will_generate or (evaluator and _will_sample(evaluator)):
        run_context.engine_manager.check_engine()
    for chat_config in dataset_builder.get_required_models():
        if chat_config and not chat_config.url:
            run_context.engine_manager.check_engine(PretrainedModelRef.resolve_name(chat_config.model))
    if dry_run:
        from .dry_run import print_dry_run

        print_dry_run(pipeline, until, evaluator)
        return run_context.directory.path
    check_endpoints(dataset_builder.get_required_models(), run_context.engine_manager if will_generate else None)
    if evaluator:
        evaluator.check_endpoints()
    with _open_run(run_context):
        dataset_builder.build_datasets()
        if until != "datagen":
            pipeline.run_stages()
        if evaluator:
            placebo.train_adapter(run_context, run)
        if evaluator and is_main_process():
            evaluator.run_evaluation()
    return run_context.directory.path


def evaluate(
    corpus: str | Path,
    overrides: Sequence[str] = (),
    *,
    adapters: Sequence[str | Path] = (),
    recipe: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    hardware: Hardware | None = None,
    stages: Path | None = None,
) -> Path:
    """Evaluate the base model and `adapters` without training. `recipe` defaults to that of the first adapter's run."""
    from .stages.evaluation import Evaluator

    run_directories = [
        path.parent if path.name == "adapter" else path
        for path in (Path(adapter).expanduser().resolve() for adapter in adapters)
    ]
    reference_run = (
        run_directories[0] if run_directories and is_stored_recipe(run_directories[0] / "config.yaml") else None
    )
    if recipe is None and reference_run:
        recipe = reference_run / "config.yaml"
        log_info(f"Using the recipe of {reference_run.name}.")
    run_context = load_run_context(
        corpus, choose_recipe(recipe, overrides), out, hardware, stages, reference_run=reference_run
    )
    if out is None:
        run_context = replace(run_context, directory=run_context.directory.with_suffix("eval"))
    is_trained = run_context.directory.has_training_outputs()
    key = TrainingPipeline(DatasetBuilder(run_context)).key if is_trained else compute_hash(GENERATOR_VERSIONS)
    run_context = _resolve_run_directory(run_context, key, is_explicit=out is not None)
    names = ["adapter"] if len(run_directories) == 1 else get_distinct_names(run_directories)
    adapter_paths = {
        name: find_adapter(path, run_context.policy.base) for name, path in zip(names, adapters, strict=True)
    }
    placebo = Placebo(run_context)
    run_context = _plan_engine(run_context, placebo, adapter_paths.values())
    has_adapters = bool(adapter_paths or placebo.adapters)
    dataset_builder = DatasetBuilder(run_context) if has_adapters or not run_context.user_exam else None
    evaluator = Evaluator(run_context, adapter_paths, placebo.adapters, dataset_builder)
    if _will_sample(evaluator):
        run_context.engine_manager.check_engine()
    if dry_run:
        log_info(evaluator.format_outline())
    elif is_main_process():
        evaluator.check_endpoints()
        with _open_run(run_context, evaluator.needs_model):
            placebo.train_adapter(run_context, run)
            evaluator.run_evaluation()
    return run_context.directory.path


def get_distinct_names(directories: Sequence[Path]) -> list[str]:
    """Return the shortest path suffixes of equal depth that distinguish `directories`."""
    for depth in range(1, max((len(directory.parts) for directory in directories), default=1) + 1):
        names = ["/".join(directory.parts[-depth:]).replace("+", "_") for directory in directories]
        if len(set(names) - {"base"}) == len(names):
            return names
    raise ConfigError("The same directory is listed twice.")


def _will_sample(evaluator: "Evaluator") -> bool:
    """Return whether `evaluator` needs the policy model and has no results yet."""
    return evaluator.needs_model and not (evaluator.run_context.directory.path / "results.json").exists()


def _plan_run(run_context: RunContext, will_train: bool, is_explicit: bool) -> tuple[RunContext, Placebo]:
    """Check the recipe, and return `run_context` with its final directory and engine requirements."""
    dataset_builder = DatasetBuilder(run_context)
    dataset_builder.check_config()
    pipeline = TrainingPipeline(dataset_builder)
    run_context = _resolve_run_directory(run_context, pipeline.key, is_explicit)
    training_bytes = None
    if will_train:
        if run_context is not pipeline.run_context:
            pipeline = TrainingPipeline(DatasetBuilder(run_context))
        check_training_config(pipeline)
        training_bytes = get_rollout_training_bytes(run_context, pipeline.pending_stages)
    placebo = Placebo(run_context)
    return _plan_engine(run_context, placebo, (), training_bytes), placebo


def _plan_engine(
    run_context: RunContext, placebo: Placebo, adapters: Iterable[Path], training_bytes: int | None = None
) -> RunContext:
    """Return `run_context` with an engine that accepts `adapters`, the placebo's adapter and those of the recipe."""
    ranks = [read_adapter(path).rank for path in (*adapters, *placebo.adapters.values()) if path.exists()]
    requirements = EngineRequirements(max([run_context.recipe.lora.rank, *ranks]), training_bytes)
    return replace(run_context, recipe=placebo.recipe, engine_requirements=requirements)


def _resolve_run_directory(run_context: RunContext, key: str, is_explicit: bool) -> RunContext:
    """Reject or replace a run directory with other training outputs, or outputs that this version can't reproduce."""
    directory = run_context.directory
    has_conflict = (
        directory.read_manifest().training_key != key if directory.has_training_outputs() else _is_outdated(directory)
    )
    if has_conflict and is_explicit:
        raise ConfigError(_describe_conflict(directory))
    if has_conflict:
        run_context = replace(run_context, directory=directory.with_suffix(key[:8]))
    check_output_directory(run_context.directory.path)
    return run_context


def _describe_conflict(directory: RunDirectory) -> str:
    if _is_outdated(directory):
        return (
            f"{directory.path} was written by another version of studyhall, whose stages can't be reused. "
            "It is unchanged, and still works with report, ask, export, eval --adapter and --from. "
            "To rerun, set --out to a new directory."
        )
    return (
        f"{directory.path} was trained with other data or settings and was not modified. "
        "Restore them to resume it, or set --out to a new directory."
    )


def _is_outdated(directory: RunDirectory) -> bool:
    """Return whether `directory` has data or results from other generator versions than the current ones."""
    has_outputs = any((directory.path / name).exists() for name in ("data", "results.json"))
    return (
        directory.has_manifest() and has_outputs and directory.read_manifest().generator_versions != GENERATOR_VERSIONS
    )


@contextmanager
def _open_run(run_context: RunContext, needs_model: bool = True) -> Iterator[None]:
    corpus, model = run_context.corpus, run_context.policy.base if needs_model else None
    with run_context.directory.lock_directory():
        log_info(f"{corpus.format_summary()}\nRun directory: {run_context.directory.path}")
        save_recipe(run_context.directory, run_context.recipe)
        with run_context.directory.edit_manifest() as manifest:
            manifest.corpus = CorpusEntry(
                name=corpus.name, origin=corpus.origin, hash=corpus.hash, commit=corpus.commit
            )
            model_entry = ModelEntry(name=model.name, revision=model.revision) if model else manifest.model
            manifest.model = model_entry or ModelEntry()
            manifest.libraries = {name: metadata.version(name) for name in LIBRARIES}
            manifest.generator_versions = dict(GENERATOR_VERSIONS.items())
        try:
            yield
        finally:
            run_context.engine_manager.close_engine()
