"""Selects among a run's adapters by expertise on a validation split, which shares no fact with the exam."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ...core.console import log_info
from ...core.io import read_json, read_json_as, write_json
from ...core.manifest import Compute, SelectionSummary
from ...datagen.source import sum_flops
from ...models.lora.adapter import WEIGHTS
from ...recipes.schema import SelectionConfig
from ..context import RunContext


def get_snapshot_count(config: SelectionConfig) -> int:
    """Return the number of intermediate adapters that each training stage saves as candidates."""
    return config.snapshots if config.questions else 0


def get_selection_inputs(run_context: RunContext) -> object:
    recipe, selection_config = run_context.recipe, run_context.recipe.selection
    scoring = selection_config.budgets or recipe.eval.budgets, recipe.eval.anchor_tokens
    return selection_config.questions and (selection_config, scoring, run_context.split_inputs, recipe.harness)


def select_checkpoint(run_context: RunContext, stages: Mapping[str, Path], key: str) -> Path:
    """Return the adapter to publish. `stages` are the completed training stages, in order."""
    last_adapter = [*stages.values()][-1] / "adapter"
    if not run_context.recipe.selection.questions:
        return last_adapter
    candidates = {}
    for name, path in stages.items():
        steps = sorted(int(snapshot.name) for snapshot in path.glob("snapshots/*"))
        candidates |= {f"{name}@{step}": path / "snapshots" / str(step) for step in steps} | {name: path / "adapter"}

    def write_stage(output_directory: Path) -> None:
        scores, flops = _score_checkpoints(run_context, candidates)
        # Ties go to the checkpoint with the most training steps.
        best_name = max(reversed(candidates), key=lambda name: scores.get(name, 0))
        shutil.copytree(last_adapter, output_directory / "adapter", dirs_exist_ok=True)
        shutil.copyfile(candidates[best_name] / WEIGHTS, output_directory / "adapter" / WEIGHTS)
        provenance = read_json(last_adapter / "study.json")
        write_json(
            output_directory / "adapter/study.json",
            provenance | {"flops": sum_flops([provenance["flops"], flops]), "checkpoint": best_name},
        )
        write_json(
            output_directory / "summary.json", SelectionSummary(chosen=best_name, expertise=dict(scores), flops=flops)
        )

    path = run_context.directory.stages.run_stage("selection", key, write_stage, kind="episodes")
    summary = read_json_as(path / "summary.json", SelectionSummary)
    with run_context.directory.edit_manifest() as manifest:
        manifest.selection, manifest.study_compute["selection"] = summary, Compute(flops=summary.flops)
    score_list = ", ".join(f"{name} {score:.1f}" for name, score in summary.expertise.items())
    log_info(f"selection: chose {summary.chosen}; {score_list}")
    return path / "adapter"


def _score_checkpoints(
    run_context: RunContext, candidates: Mapping[str, Path]
) -> tuple[dict[str, float], float | None]:
    from ...eval.arms import Arm
    from ...eval.grading import Grader
    from ...eval.results import compute_expertise_by_arm
    from ...eval.runner import ArmRunner

    exam, recipe = run_context.question_formatter.build_validation_exam(), run_context.recipe
    if not exam:
        log_info("selection: the corpus yields no validation question, so the last adapter is used.")
        return {}, 0.0
    eval_config = recipe.eval.model_copy(
        update={"budgets": recipe.selection.budgets or recipe.eval.budgets, "rollouts": 1, "budget_weights": None}
    )
    arms = (Arm(name, adapter) for name, adapter in candidates.items())
    records = [
        record
        for arm in arms
        for record in ArmRunner(
            run_context.client_factory,
            run_context.create_router(),
            arm,
            "",
            run_context.directory.stages.root,
            recipe.seed,
        ).run_episodes(exam, eval_config)
    ]
    Grader(run_context.create_router(), run_context.index.by_name).grade_episodes(records, exam)
    flops = run_context.policy.compute_flops(sum(record.episode.computed_tokens for record in records))
    return compute_expertise_by_arm(records, exam, eval_config), flops
