"""Writes the provenance and the model card of a training stage's adapter."""

from collections.abc import Mapping
from pathlib import Path

from ...core.io import write_json
from ...core.manifest import TrainingSummary
from ...datagen.source import sum_flops
from ...models.lora.adapter import read_provenance
from ...models.lora.base_model_check import describe_base_model
from ...training.model_card import write_model_card
from ..context import RunContext


def write_adapter_metadata(
    run_context: RunContext,
    adapter: Path,
    start_adapter: Path | None,
    summaries: Mapping[str, TrainingSummary],
    data_flops: float | None,
) -> None:
    """Describe `adapter`, which the stages in `summaries` trained from `start_adapter`."""
    recipe, corpus, model = run_context.recipe, run_context.corpus, run_context.policy.base
    start_flops = read_provenance(start_adapter).get("flops") if start_adapter else 0
    # An adapter from lora.start_from may have been trained on this exam's held-out data.
    held_out_inputs = None if start_adapter and not run_context.previous_run else run_context.held_out_inputs
    provenance = {
        "recipe": recipe.name,
        "corpus": corpus.hash,
        "kept_out": held_out_inputs,
        "flops": sum_flops([start_flops, data_flops, *(summary.compute.flops for summary in summaries.values())]),
        "model": describe_base_model(model),
    }
    if recipe.harness.system_prompt:
        provenance["system_prompt"] = recipe.harness.system_prompt
    write_json(adapter / "study.json", provenance)
    write_model_card(adapter, recipe.name, recipe.lora, corpus, model, summaries)
