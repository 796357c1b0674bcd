"""Selects the tokenization of each source for a training stage."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.console import log_info
from ...core.errors import DataError
from ...core.io import read_jsonl
from ...datagen.builder import iter_conversations
from ...datagen.source import Record, TextRecord
from ...environments.task import Task
from ...recipes.stages import DistillationConfig, RLConfig, TrainingConfig
from ..context import RunContext
from .data import DatasetBuilder

if TYPE_CHECKING:
    from ...training.data.tokenization import TokenizedDataset


def load_stage_datasets(
    dataset_builder: DatasetBuilder, name: str, stage: TrainingConfig, episode_directory: Path | None
) -> dict[str, "TokenizedDataset"]:
    """Tokenize the sources of the stage `name`. `episode_directory` has the rows of its on-policy source."""
    datasets = {}
    for source in dataset_builder.get_shares(stage):
        is_on_policy = dataset_builder.sources[source].is_on_policy
        if is_on_policy:
            rows = read_jsonl(episode_directory / "rows.jsonl") if episode_directory else ()
        else:
            rows = dataset_builder.read_rows(source)
        dataset = tokenize_source(dataset_builder, source, rows, stage)
        if dataset.dropped_examples:
            log_info(
                f"{name}: {dataset.dropped_examples} {source} examples ({dataset.dropped_tokens} tokens) are too long"
            )
        # Empty sources are valid here: the model may have no correct episode yet, and a new corpus version
        # may have no change for this source.
        if dataset.examples or not (is_on_policy or dataset_builder.run_context.previous_run):
            datasets[dataset.name] = dataset
    return datasets


def tokenize_source(
    dataset_builder: DatasetBuilder, source: str, rows: Iterable[Record], stage: TrainingConfig
) -> "TokenizedDataset":
    from ...training.data.tokenization import (
        tokenize_conversations,
        tokenize_files,
        tokenize_prompts,
        tokenize_tasks,
    )

    run_context = dataset_builder.run_context
    data_source, corpus_name = dataset_builder.sources[source], run_context.corpus.name
    renderer, name = run_context.policy.get_renderer(), data_source.mix_name
    system_prompt = run_context.recipe.harness.system_prompt
    if isinstance(stage, RLConfig):
        dataset = tokenize_tasks(name, map(Task.model_validate, rows), renderer)
    elif isinstance(stage, DistillationConfig):
        conversations = iter_conversations(data_source, rows, corpus_name, system_prompt)
        dataset = tokenize_prompts(name, conversations, renderer, get_prompt_limit(run_context, stage))
    elif data_source.record_type is TextRecord:
        records = (row if isinstance(row, Mapping) else row.model_dump() for row in rows)
        files = ((record["path"], record["text"]) for record in records)
        dataset = tokenize_files(name, files, renderer, stage.max_tokens)
    else:
        dataset = tokenize_conversations(
            name, iter_conversations(data_source, rows, corpus_name, system_prompt), renderer, stage.max_tokens
        )
    if dataset.dropped_examples and not dataset.examples and not (data_source.is_on_policy or run_context.previous_run):
        raise DataError(
            f"All {dataset.dropped_examples:,} examples of the source '{name}' are too long, with "
            f"{dataset.dropped_tokens // dataset.dropped_examples:,} tokens on average. "
            f"{explain_length_limit(run_context, stage)}"
        )
    is_auxiliary = not data_source.counts_toward_epoch
    return replace(dataset, name=name, share=dataset_builder.get_shares(stage)[source], is_auxiliary=is_auxiliary)


def get_prompt_limit(run_context: RunContext, stage: DistillationConfig) -> int:
    """Return the length of the longest prompt that leaves `stage.max_tokens` of the context for a rollout."""
    return min(stage.prompt_tokens, run_context.policy.context_tokens - stage.max_tokens)


def explain_length_limit(run_context: RunContext, stage: TrainingConfig) -> str:
    """Return the settings that limit the length of an example in `stage`, and how to raise that limit."""
    if not isinstance(stage, DistillationConfig):
        section = "cpt" if stage == run_context.recipe.cpt else "sft"
        return f"Raise {section}.max_tokens={stage.max_tokens}, or set the source's share to 0."
    limit, context_tokens = get_prompt_limit(run_context, stage), run_context.policy.context_tokens
    if limit < context_tokens - stage.max_tokens:
        return f"Raise opd.prompt_tokens={stage.prompt_tokens}, or set the source's share to 0."
    is_configured = context_tokens == run_context.recipe.harness.context_tokens
    context = "harness.context_tokens=" if is_configured else "the model's context length of "
    return (
        f"opd.max_tokens={stage.max_tokens} leaves {max(limit, 0):,} tokens of {context}{context_tokens} "
        f"for the prompt. Lower opd.max_tokens{', or raise harness.context_tokens' if is_configured else ''}."
    )
