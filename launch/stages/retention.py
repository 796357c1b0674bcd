"""The stage that measures the change in general answers before and after each training stage."""

from itertools import islice
from pathlib import Path

from ...core.errors import DataError
from ...core.io import read_json_as, write_json
from ...datagen.public_data import get_dataset_identity, iter_general_prompts, load_mbpp_problems
from ...environments import sandbox
from ...models.lora.adapter import compute_adapter_hash
from ..context import RunContext


def check_retention(run_context: RunContext, name: str, adapter: Path | None) -> list[Path]:
    """Measure the retention of `adapter`. Return a list of the stage directory, empty if `retention.prompts` is 0."""
    config, datasets, policy = run_context.recipe.retention, run_context.recipe.datasets, run_context.policy
    if not config.prompts:
        return []
    location = config.dataset or datasets.tulu3

    def write_stage(output_directory: Path) -> None:
        from ...training.retention import measure_retention

        max_prompt_tokens = policy.context_tokens - config.max_tokens - 128
        held_out_prompts = iter_general_prompts("tulu3", location, held_out=True)
        fitting_prompts = (
            prompt for prompt in held_out_prompts if len(policy.get_renderer().encode_text(prompt)) <= max_prompt_tokens
        )
        prompts = list(islice(fitting_prompts, config.prompts))
        if not prompts:
            raise DataError(
                f"{location} has no held-out prompt of at most {max_prompt_tokens:,} tokens. "
                "Lower retention.max_tokens, or set retention.prompts=0."
            )
        problems = load_mbpp_problems(datasets.mbpp, "test")[: config.mbpp_problems] if config.mbpp_problems else []
        metrics = measure_retention(run_context.engine_manager, config.max_tokens, adapter, prompts, problems)
        with run_context.create_metrics_logger(f"retention-{name}").open_log(output_directory) as log:
            log({"step": 0} | {f"retention/{key}": value for key, value in metrics.items()})
        write_json(output_directory / "figures.json", metrics)

    dataset_identities = (
        get_dataset_identity(location),
        config.mbpp_problems and (get_dataset_identity(datasets.mbpp), sandbox.is_available()),
    )
    inputs = (
        config.model_dump(exclude={"dataset"}),
        dataset_identities,
        policy.identity,
        adapter and compute_adapter_hash(adapter),
    )
    path = run_context.directory.stages.run_stage(f"retention-{name}", inputs, write_stage, kind="episodes")
    with run_context.directory.edit_manifest() as manifest:
        manifest.retention[name] = read_json_as(path / "figures.json", dict[str, float])
    return [path]
