"""`--dry-run`: the stages, their token counts and one example. No weights are loaded and nothing is written."""

from itertools import groupby
from typing import TYPE_CHECKING

from ..models.chat.renderer import Renderer
from ..recipes.stages import DistillationConfig
from .stages.training import TrainingPipeline
from .stages.training_data import tokenize_source

if TYPE_CHECKING:
    from ..training.data.tokenization import TrainingSequence
    from .stages.evaluation import Evaluator

MAX_EXAMPLE_TOKENS = 700


def print_dry_run(pipeline: TrainingPipeline, until: str, evaluator: "Evaluator | None") -> None:
    dataset_builder, run_context, recipe = pipeline.dataset_builder, pipeline.run_context, pipeline.recipe
    print(
        f"{run_context.corpus.format_summary()}\nModel: {recipe.model}\nRun directory: {run_context.directory.path}\n"
    )
    example = None
    for name, stage in pipeline.stages.items():
        status = (
            "not part of this command" if until == "datagen" else "done" if pipeline.paths[name].exists() else "pending"
        )
        length = f"{stage.max_steps} steps" if stage.max_steps else f"{stage.epochs:g} epochs"
        print(f"{name} ({status}): batches of {stage.batch_size}, {length}")
        for source, share in dataset_builder.get_shares(stage).items():
            data_source = dataset_builder.sources[source]
            if data_source.is_on_policy:
                size = data_source.format_size_estimate()
            elif isinstance(stage, DistillationConfig):
                size = f"up to {round(share * stage.prompts):,} prompts"
            elif data_source.required_models and not dataset_builder.get_stage_path(source).exists():
                size = data_source.format_size_estimate()
            else:
                rows = (
                    dataset_builder.read_rows(source)
                    if dataset_builder.get_stage_path(source).exists()
                    else dataset_builder.generate_rows(source)
                )
                dataset = tokenize_source(dataset_builder, source, rows, stage)
                counts = (
                    (count, label.replace("_", " ")) for label, count in dataset.get_token_counts().items() if count
                )
                size = ", ".join(f"{count:,} {label}" for count, label in counts)
                example = dataset.examples[0][-1] if dataset.examples and not dataset.tasks else example
            print(f"  {source} (share {share:.2f}): {size or 'no data'}")
    if evaluator:
        print(evaluator.format_outline())
    if example is not None:
        print(f"\nOne {example.source} example. The loss is computed on the text in ⟦ ⟧.")
        print(_format_loss_mask(example, run_context.policy.get_renderer()))


def _format_loss_mask(sequence: "TrainingSequence", renderer: Renderer) -> str:
    spans = groupby(zip(sequence.ids[:MAX_EXAMPLE_TOKENS].tolist(), sequence.mask, strict=False), lambda pair: pair[1])
    texts = ((is_target, renderer.decode_tokens([id_ for id_, _ in span])) for is_target, span in spans)
    suffix = " …" if len(sequence.ids) > MAX_EXAMPLE_TOKENS else ""
    return "".join(f"⟦{text}⟧" if is_target else text for is_target, text in texts) + suffix
