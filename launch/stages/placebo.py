"""The placebo arm: the same recipe on another corpus. It learns search and brevity, but not this corpus's facts."""

import json
from collections.abc import Callable
from pathlib import Path

from ...core.errors import ConfigError
from ...core.hashing import compute_cached_file_hash, compute_hash
from ...core.stage_cache import GENERATOR_VERSIONS
from ...core.urls import strip_url_credentials
from ...corpus.documents import load_corpus
from ...datagen.user_data.readers import fetch_data_file
from ...models.lora.adapter import CONFIG, find_adapter, read_provenance
from ...recipes.plugins import compute_plugin_hash
from ...recipes.schema import Recipe
from ..context import RunContext


class Placebo:
    def __init__(self, run_context: RunContext) -> None:
        eval_config = run_context.recipe.eval
        self.recipe = run_context.recipe
        """The run's recipe, in which a placebo URL with credentials is replaced by its pinned origin."""
        self.adapters: dict[str, Path] = {}
        """The adapter path keyed by arm name. Empty if the exam has no placebo arm."""
        self._corpus_origin: str | None = None
        if not eval_config.placebo or not any("placebo" in name.split("+") for name in eval_config.arms):
            return
        path = Path(eval_config.placebo).expanduser()
        if (path / CONFIG).is_file() or (path / ".studyhall").exists():
            self.adapters["placebo"] = find_adapter(path, run_context.policy.base)
            is_same_corpus = read_provenance(self.adapters["placebo"]).get("corpus") == run_context.corpus.hash
        else:
            placebo_corpus = load_corpus(eval_config.placebo)
            self._corpus_origin = placebo_corpus.origin
            if strip_url_credentials(eval_config.placebo) != eval_config.placebo:
                # The saved recipe has no credential to fetch with, so it names the commit that is now cached.
                pinned_config = eval_config.model_copy(update={"placebo": placebo_corpus.origin})
                self.recipe = run_context.recipe.model_copy(update={"eval": pinned_config})
            is_same_corpus = placebo_corpus.origin == run_context.corpus.origin
            training_config = run_context.recipe.model_dump(exclude={"eval", "judge", "wandb", "retention"})
            key = compute_hash(
                placebo_corpus.hash,
                training_config,
                run_context.held_out_inputs,
                run_context.policy.base.identity,
                GENERATOR_VERSIONS,
                *_get_user_inputs(run_context.recipe),
            )
            self.adapters["placebo"] = run_context.directory.path / "placebo" / key / "adapter"
        if is_same_corpus:
            raise ConfigError(
                f"eval.placebo must be another corpus, but {eval_config.placebo} matches the run's corpus."
            )

    def train_adapter(self, run_context: RunContext, run: Callable[..., Path]) -> None:
        """Train the placebo adapter from the run's saved recipe. `run` is the pipeline's entry point."""
        if self._corpus_origin:
            run_context.engine_manager.close_engine()
            # Corpus filters, exam targets and the previous run all refer to the main corpus.
            overrides = [
                "corpus.include=[]",
                "corpus.exclude=[]",
                "corpus.commit=null",
                "restudy.of=null",
                "retention.prompts=0",
                "eval.placebo=null",
                # The user gave these to the current command. They are never taken from the saved recipe.
                f"plugins={json.dumps(run_context.recipe.plugins, ensure_ascii=False)}",
                f"sandbox.python={json.dumps(run_context.recipe.sandbox.python, ensure_ascii=False)}",
            ]
            if any(task.target for task in run_context.user_exam):
                overrides.append("eval.exam=null")
            recipe, output_directory = run_context.directory.path / "config.yaml", self.adapters["placebo"].parent
            run(
                self._corpus_origin,
                overrides,
                recipe=recipe,
                out=output_directory,
                until="train",
                hardware=run_context.hardware,
            )


def _get_user_inputs(recipe: Recipe) -> list[str]:
    """Return the content hashes of the user's data sets and plugins, which `recipe` only names."""
    files = map(fetch_data_file, recipe.datasets.get_user_datasets().values())
    return [*map(compute_cached_file_hash, files), *([compute_plugin_hash(recipe.plugins)] if recipe.plugins else [])]
