"""Rejects a configuration on which training would fail, before any long-running work."""

from pathlib import Path

from ...core.errors import ConfigError
from ...core.hashing import compute_hash
from ...models.chat.messages import create_user_message
from ...models.lora.adapter_config import read_adapter
from ...models.pretrained import PretrainedModelRef
from ...recipes.schema import AdapterConfig, Recipe
from ...recipes.stages import DistillationConfig
from ..context import RunContext
from ..preflight import check_training_resources
from ..stored_recipe import load_stored_recipe
from .training import TrainingPipeline
from .training_data import explain_length_limit, get_prompt_limit


def check_training_config(pipeline: TrainingPipeline) -> None:
    """Raise ConfigError if a pending stage of `pipeline` can't run, or would learn nothing."""
    run_context = pipeline.run_context
    recipe, model = run_context.recipe, run_context.policy.base
    if not pipeline.stages:
        raise ConfigError("The recipe has no training stage. Give it a `cpt`, `sft`, `opd` or `rl` section.")
    if not pipeline.pending_stages:
        return
    if recipe.opd:
        _check_prompt_limit(run_context, recipe.opd)
    model.check_supported()
    run_context.policy.get_renderer()
    check_training_resources(run_context, pipeline.pending_stages)
    if pipeline.start_adapter:
        _check_start_adapter(pipeline.start_adapter, recipe.lora)
    if run_context.previous_run and run_context.previous_run.manifest.get_corpus().hash == run_context.corpus.hash:
        raise ConfigError(f"The corpus is unchanged since {recipe.restudy.of}, so there is nothing to study again.")
    if previous_run := run_context.previous_run:
        _check_same_system_prompt(recipe, load_stored_recipe(previous_run.directory))
    if recipe.opd and recipe.opd.teacher:
        teacher = PretrainedModelRef.resolve_name(recipe.opd.teacher)
        teacher.check_supported()
        vocabulary_hashes = {
            compute_hash(model_ref.tokenizer.get_vocab(), model_ref.config["vocab_size"])
            for model_ref in (teacher, model)
        }
        if len(vocabulary_hashes) > 1:
            raise ConfigError(f"The teacher {teacher.name} has a different tokenizer from {model.name}.")
    elif (
        recipe.opd
        and next(iter(pipeline.stages)) == "opd"
        and not (pipeline.start_adapter or recipe.opd.mix.with_source or recipe.opd.mix.with_notes)
    ):
        raise ConfigError(
            "A fresh adapter equals its base, so `opd` as the first stage would learn nothing. "
            "Set lora.start_from, opd.teacher or opd.mix.with_source."
        )


def _check_same_system_prompt(recipe: Recipe, previous_recipe: Recipe) -> None:
    if recipe.harness.system_prompt != previous_recipe.harness.system_prompt:
        raise ConfigError(
            f"harness.system_prompt differs from that of {recipe.restudy.of}, whose conversations are replayed. "
            "Keep that prompt, or continue its adapter with lora.start_from instead of --from."
        )


def _check_prompt_limit(run_context: RunContext, stage: DistillationConfig) -> None:
    if get_prompt_limit(run_context, stage) <= len(
        run_context.policy.get_renderer().render_prompt([create_user_message("")])
    ):
        raise ConfigError(f"No prompt fits the `opd` stage. {explain_length_limit(run_context, stage)}")


def _check_start_adapter(adapter: Path, lora: AdapterConfig) -> None:
    spec = read_adapter(adapter)
    if spec.has_vision_modules:
        raise ConfigError(
            f"The adapter {adapter} also updates the vision tower (model.visual), which training would discard. "
            "Remove those tensors from it, or merge it and set model= to the result."
        )
    if (spec.rank, spec.alpha) != (lora.rank, lora.alpha):
        raise ConfigError(
            f"To continue {adapter}, set lora.rank={spec.rank} lora.alpha={spec.alpha}. "
            f"The recipe has lora.rank={lora.rank} lora.alpha={lora.alpha:g}."
        )
