"""The training stages of a recipe, applied in order to one adapter."""

import math
import shutil
from functools import partial
from itertools import takewhile
from pathlib import Path

from ...core.console import is_main_process, log_info
from ...core.hashing import compute_hash, derive_seed
from ...core.io import read_json_as, read_jsonl, write_json, write_jsonl
from ...core.manifest import Compute, TrainingSummary
from ...datagen.source import sum_flops
from ...datagen.sources.rejection_sampling import RejectionSamplingJob, RejectionSamplingSource
from ...models.lora.adapter import compute_adapter_hash, find_adapter
from ...recipes.stages import RLConfig, TrainingConfig
from ..preflight import is_on_policy
from .adapter_metadata import write_adapter_metadata
from .data import DatasetBuilder, read_source_summary
from .retention import check_retention
from .selection import get_selection_inputs, get_snapshot_count, select_checkpoint
from .training_data import load_stage_datasets
from .training_keys import compute_training_keys, parse_round_number


class TrainingPipeline:
    def __init__(self, dataset_builder: DatasetBuilder) -> None:
        self.dataset_builder, self.run_context = dataset_builder, dataset_builder.run_context
        self.recipe, self.policy = recipe, policy = dataset_builder.recipe, self.run_context.policy
        start_from = recipe.restudy.of or recipe.lora.start_from
        self.start_adapter = find_adapter(start_from, policy.base) if start_from else None
        self.stages = {name: self._scale_for_restudy(stage) for name, stage in recipe.get_stages().items()}
        self.keys = compute_training_keys(dataset_builder, self.stages, self.start_adapter)

    @property
    def key(self) -> str:
        return compute_hash(self.keys.stage_hashes, get_selection_inputs(self.run_context))

    @property
    def paths(self) -> dict[str, Path]:
        return {
            name: self.run_context.directory.stages.get_stage_path(name, inputs, kind="training")
            for name, inputs in self.keys.stage_hashes.items()
        }

    @property
    def pending_stages(self) -> dict[str, TrainingConfig]:
        return {name: self.stages[name] for name, path in self.paths.items() if not path.exists()}

    @property
    def will_generate(self) -> bool:
        """Whether a pending stage, or a check that follows it, samples from the model."""
        has_checks = bool(self.recipe.retention.prompts or self.recipe.selection.questions)
        return any(
            has_checks or name in self.keys.rejection_sampling_inputs or is_on_policy(self.stages[name])
            for name in self.pending_stages
        )

    def run_stages(self) -> None:
        run_context, run_directory, adapter = self.run_context, self.run_context.directory, self.start_adapter
        with run_directory.edit_manifest() as manifest:
            manifest.training_key, manifest.stages = self.key, [path.name for path in self.paths.values()]
        completed_stages = check_retention(run_context, "base", None) + (
            check_retention(run_context, "start", adapter) if adapter else []
        )
        data_flops = {
            name: read_source_summary(self.dataset_builder.get_stage_path(name)).compute.flops
            for name in self.dataset_builder.names
        }
        for name, inputs in self.keys.stage_hashes.items():
            episode_directory = None
            if name in self.keys.rejection_sampling_inputs:
                source = self._bind_rejection_sampling(name, adapter)
                episode_directory = self.dataset_builder.build_source(source, may_be_empty=True)
                data_flops[episode_directory.name] = read_source_summary(episode_directory).compute.flops
            write_stage = partial(self._train_stage, name, adapter, episode_directory, sum_flops(data_flops.values()))
            path = run_directory.stages.run_stage(name, inputs, write_stage, kind="training", all_ranks=True)
            adapter = path / "adapter"
            with run_directory.edit_manifest() as manifest:
                manifest.study_compute[name] = _read_training_summary(path).compute
            if is_main_process():
                # Delete checkpoints only after the stage is committed, so that a run killed before then can resume.
                shutil.rmtree(path / "checkpoints", ignore_errors=True)
            completed_stages += [path, *check_retention(run_context, name, adapter)]
            self._publish_metrics(completed_stages)
        selected_adapter = select_checkpoint(run_context, self.paths, self.key)
        if adapter and compute_adapter_hash(selected_adapter) != compute_adapter_hash(adapter):
            self._publish_metrics(completed_stages + check_retention(run_context, "selection", selected_adapter))
        run_directory.publish_output(selected_adapter, "adapter")

    def _scale_for_restudy(self, stage: TrainingConfig) -> TrainingConfig:
        if not self.run_context.previous_run:
            return stage
        restudy_config = self.recipe.restudy
        steps = stage.max_steps and math.ceil(stage.max_steps * restudy_config.effort)
        return stage.model_copy(update={"max_steps": steps, "learning_rate": stage.learning_rate * restudy_config.rate})

    def _bind_rejection_sampling(self, name: str, adapter: Path | None) -> RejectionSamplingSource:
        builder, shares = self.dataset_builder, self.dataset_builder.rejection_sampling_shares
        source = builder.sources[RejectionSamplingSource.name]
        assert isinstance(source, RejectionSamplingSource)
        job = RejectionSamplingJob(
            self.keys.rejection_sampling_inputs[name],
            derive_seed(self.recipe.seed, name),
            {builder.get_stage_path(task_source) / "rows.jsonl": share for task_source, share in shares.items()},
            partial(
                self.run_context.client_factory.create_policy_client, adapter, temperature=source.config.temperature
            ),
            partial(self.run_context.create_environment, self.dataset_builder.has_rubrics(shares)),
        )
        return source.bind_stage(name, job)

    def _train_stage(
        self,
        name: str,
        start_adapter: Path | None,
        episode_directory: Path | None,
        data_flops: float | None,
        output_directory: Path,
    ) -> None:
        from ...training.stage import TrainingJob, train_stage

        stage, run_context = self.stages[name], self.run_context
        sources = load_stage_datasets(self.dataset_builder, name, stage, episode_directory)
        if start_adapter and run_context.previous_run and not sources:
            self._copy_adapter_unchanged(name, start_adapter, output_directory)
        else:
            environment = (
                run_context.create_environment(self.dataset_builder.has_rubrics(self.dataset_builder.get_shares(stage)))
                if isinstance(stage, RLConfig)
                else None
            )
            seed = self.recipe.seed + parse_round_number(name) - 1
            job = TrainingJob(
                stage,
                sources,
                self.policy,
                run_context.hardware,
                self.recipe.lora,
                start_adapter,
                seed=seed,
                initialization_seed=self.recipe.seed,
                snapshots=get_snapshot_count(self.recipe.selection),
                environment=environment,
                anchor_tokens=self.recipe.eval.anchor_tokens,
            )
            train_stage(job, run_context.engine_manager, output_directory, run_context.create_metrics_logger(name))
        if is_main_process():
            previous_names = takewhile(lambda stage_name: stage_name != name, self.stages)
            directories = {stage_name: self.paths[stage_name] for stage_name in previous_names} | {
                name: output_directory
            }
            summaries = {stage_name: _read_training_summary(path) for stage_name, path in directories.items()}
            write_adapter_metadata(run_context, output_directory / "adapter", self.start_adapter, summaries, data_flops)

    def _copy_adapter_unchanged(self, name: str, adapter: Path, output_directory: Path) -> None:
        log_info(f"{name}: skipped, because its training data is unchanged")
        if is_main_process():
            shutil.copytree(adapter, output_directory / "adapter", dirs_exist_ok=True)
            write_jsonl(output_directory / "metrics.jsonl", ())
            write_json(
                output_directory / "summary.json",
                TrainingSummary(compute=Compute(flops=0, tokens=0), steps=0, sources={}),
            )

    def _publish_metrics(self, stage_directories: list[Path]) -> None:
        if is_main_process():
            rows = (row for path in stage_directories for row in read_jsonl(path / "metrics.jsonl"))
            write_jsonl(self.run_context.directory.path / "metrics.jsonl", rows)


def _read_training_summary(stage_directory: Path) -> TrainingSummary:
    return read_json_as(stage_directory / "summary.json", TrainingSummary)
