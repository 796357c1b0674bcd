"""The datagen stages: which sources a recipe needs, where each is stored, and how training reads it."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from pathlib import Path

from ...core.console import log_info
from ...core.errors import ConfigError
from ...core.io import read_json_as, read_jsonl, write_json, write_jsonl
from ...core.manifest import SourceSummary
from ...datagen.builder import generate_filtered_records, iter_conversations, write_source_stage
from ...datagen.data_card import DataCard, build_data_card
from ...datagen.registry import create_source, is_builtin_source
from ...datagen.source import CorpusSource, DataSource, GenerationStats, ModelRole, Record, Row
from ...datagen.sources.replay import ReplaySource
from ...datagen.sources.user_dataset import UserPromptSource, UserSupervisedSource, UserTaskSource
from ...environments.conversation import Conversation
from ...environments.task import Task
from ...environments.tools.registry import get_toolset_inputs
from ...eval.exam_rows import parse_exam_row
from ...recipes.model import ChatModelConfig
from ...recipes.plugins import compute_plugin_hash
from ...recipes.stages import Mix, PromptMix, SupervisedConfig, TaskMix, TokenMix, TrainingConfig
from ..context import RunContext
from .model_provider import RunModelProvider
from .restudy import split_replay_share

_PAIR_FIELDS = {"id", "question", "answer", "reasoning", "kind", "symbol", "source", "accepted", "match"}


class DatasetBuilder:
    def __init__(self, run_context: RunContext) -> None:
        self.run_context, self.recipe = run_context, run_context.recipe
        self._models = RunModelProvider(run_context)
        self.sources: dict[str, DataSource] = {}
        """Every source that a mix of the recipe names, and their replay sources, by name."""
        self._cache_inputs: dict[str, object] = {}
        self._skip_reasons: dict[str, str | None] = {}
        names = {name for stage in self.recipe.get_stages().values() for name in self.get_shares(stage)}
        on_policy_names = {name for name in names if self.sources[name].is_on_policy}
        self.rejection_sampling_shares = self._resolve_mix(self.recipe.data.own.mix) if on_policy_names else {}
        self.names = sorted({*self.rejection_sampling_shares, *names} - on_policy_names)
        """The sources that have a datagen stage."""

    def get_shares(self, stage: TrainingConfig) -> dict[str, float]:
        """Return the shares of `stage`, keyed by the name of each source."""
        shares, previous_run = self._resolve_mix(stage.mix), self.run_context.previous_run
        if not previous_run or not isinstance(stage, SupervisedConfig):
            return shares
        split_shares = {}
        for name, share in shares.items():
            source = self.sources[name]
            replay_source = ReplaySource(source, self.run_context.training_corpus, previous_run.get_row_files(name))
            self.sources.setdefault(replay_source.name, replay_source)
            split_shares[name], split_shares[replay_source.name] = split_replay_share(
                source, share, previous_run, self.recipe.restudy
            )
        return {name: share for name, share in split_shares.items() if share}

    def get_stage_path(self, name: str) -> Path:
        return self.run_context.directory.stages.get_stage_path(name, self._get_cache_inputs(self.sources[name]))

    def get_model_roles(self, names: Iterable[str]) -> set[ModelRole]:
        """Return the roles of the models that the sources in `names` require."""
        return {role for name in names for role in self.sources[name].required_models}

    def has_rubrics(self, names: Iterable[str]) -> bool:
        return ModelRole.JUDGE in self.get_model_roles(names)

    def check_prerequisites(self) -> None:
        """Raise ConfigError if a pending source cannot be generated on this machine."""
        for name in self._pending_sources:
            self.sources[name].check_prerequisites()

    def check_config(self) -> None:
        """Raise ConfigError if a required teacher or judge is not configured. No model is resolved."""
        if ModelRole.TEACHER in self.get_model_roles(self.names) and self.recipe.teacher is None:
            raise ConfigError(
                "This recipe needs a teacher. Set teacher.model, and for an endpoint teacher.url and "
                "teacher.api_key_env; or set the teacher's share to 0."
            )
        self.check_exam()
        grader = self.run_context.grader
        if grader is None and (graded_names := [name for name in self.names if self.has_rubrics([name])]):
            raise ConfigError(
                f"The source '{self.sources[graded_names[0]].mix_name}' has tasks with a rubric or a sentence as the "
                "answer, which need a judge. Set judge.model and judge.url, or score them with a plugin's environment."
            )
        has_rubrics = self.recipe.rl and self.has_rubrics(self.get_shares(self.recipe.rl))
        if has_rubrics and grader and not grader.url:
            raise ConfigError("Rubrics in `rl` are graded during training, so the judge or teacher needs a url.")

    def log_skipped_sources(self) -> None:
        for name, reason in self._skip_reasons.items():
            if reason:
                log_info(f"{name}: skipped, because {reason}.")

    def check_exam(self) -> None:
        """Raise DataError if a source invalidates the user's exam."""
        for source in self.sources.values():
            source.check_exam(self.run_context.user_exam)

    def build_exam(self) -> list[Task]:
        """Return the tasks that the sources hold out. Sources with one `mix_name` hold out the same tasks."""
        sources = {source.mix_name: source for source in (self.sources[name] for name in reversed(self.names))}
        return [task for _, source in sorted(sources.items()) for task in self._build_source_exam(source)]

    def _build_source_exam(self, source: DataSource) -> list[Task]:
        if type(source).build_exam is DataSource.build_exam:
            return []
        path = self.run_context.directory.stages.run_stage(
            f"exam-{source.name}",
            self._get_cache_inputs(source),
            lambda output_directory: write_jsonl(output_directory / "exam.jsonl", source.build_exam()),
            kind="questions",
        )
        return [Task.model_validate(row) for row in read_jsonl(path / "exam.jsonl")]

    @property
    def will_generate(self) -> bool:
        """Whether any pending source needs the policy model."""
        return ModelRole.POLICY in self.get_model_roles(self._pending_sources)

    def get_required_models(self) -> list[ChatModelConfig | None]:
        """Return the chat models that the pending sources will call."""
        roles = self.get_model_roles(self._pending_sources)
        configs = {ModelRole.TEACHER: self.recipe.teacher, ModelRole.JUDGE: self.run_context.grader}
        return [config for role, config in configs.items() if role in roles]

    def build_datasets(self) -> None:
        """Run each source's stage, then write `data/` in the run directory."""
        run_directory = self.run_context.directory
        # Downloads and cheap sources run first, so that their errors surface before any paid request.
        for source in sorted((self.sources[name] for name in self.names), key=_get_cost_rank):
            path = self.build_source(source, may_be_empty=self.run_context.previous_run is not None)
            with run_directory.edit_manifest() as manifest:
                manifest.source_directories[source.name] = os.path.relpath(path, run_directory.path)
        if not self.run_context.user_exam:
            self.build_exam()
        corpus = self.run_context.corpus
        card_inputs = self.run_context.policy.base.identity, corpus.skipped, corpus.format_summary()
        if system_prompt := self.recipe.harness.system_prompt:
            card_inputs = *card_inputs, system_prompt
        inputs = [self.get_stage_path(name).name for name in self.names], self.run_context.split_inputs, card_inputs
        data_directory = run_directory.stages.run_stage("data", inputs, self._write_data_files)
        for file in data_directory.glob("[!.]*"):
            run_directory.publish_output(file, f"data/{file.name}")
        if (card := read_json_as(data_directory / "card.json", DataCard)).kinds:
            log_info(f"data: {card.format_coverage()}")

    def build_source(self, source: DataSource, may_be_empty: bool) -> Path:
        """Run the stage of `source` unless it is cached, and return its directory."""
        run_context = self.run_context

        def write_stage(output_directory: Path) -> None:
            write_source_stage(
                source, run_context.contamination_filter, run_context.corpus, may_be_empty, output_directory
            )

        # The key of an on-policy source is complete: its upstream stages already depend on the held-out inputs.
        inputs = source.get_cache_inputs() if source.is_on_policy else self._get_cache_inputs(source)
        path = run_context.directory.stages.run_stage(source.name, inputs, write_stage)
        with run_context.directory.edit_manifest() as manifest:
            manifest.study_compute[source.name] = read_source_summary(path).compute
        return path

    def read_rows(self, name: str) -> Iterator[Row]:
        return read_jsonl(self.get_stage_path(name) / "rows.jsonl")

    def generate_rows(self, name: str) -> Iterator[Record]:
        """Generate the rows of source `name` without reading or writing the stage cache."""
        return generate_filtered_records(self.sources[name], self.run_context.contamination_filter, GenerationStats())

    @property
    def _pending_sources(self) -> list[str]:
        return [name for name in self.names if not self.get_stage_path(name).exists()]

    def _resolve_mix(self, mix: Mix) -> dict[str, float]:
        """Add the sources of `mix` to `self.sources`, and return their shares by name."""
        shares, reasons = {}, []
        for mix_name, share in mix.get_shares().items():
            source = self._create_source(mix, mix_name)
            if source.name not in self._skip_reasons:
                self._skip_reasons[source.name] = source.get_skip_reason()
            if reason := self._skip_reasons[source.name]:
                reasons.append(f"'{mix_name}' is skipped, because {reason}")
            else:
                self.sources.setdefault(source.name, source)
                shares[source.name] = share
        if not shares:
            raise ConfigError(f"A mix has no usable source: {'; '.join(reasons)}.")
        return {name: share / sum(shares.values()) for name, share in shares.items()} if reasons else shares

    def _create_source(self, mix: Mix, mix_name: str) -> CorpusSource:
        recipe, corpus, models = self.recipe, self.run_context.training_corpus, self._models
        config = recipe.datasets.get_user_datasets().get(mix_name)
        if config is None:
            return create_source(type(mix), mix_name, corpus, models, lambda key: attrgetter(key)(recipe))
        if isinstance(mix, TaskMix):
            return UserTaskSource(corpus, models, mix_name, config, parse_exam_row)
        if isinstance(mix, PromptMix) and recipe.opd:
            return UserPromptSource(corpus, models, mix_name, config, recipe.harness.system_prompt, recipe.opd)
        return UserSupervisedSource(corpus, models, mix_name, config, recipe.harness.system_prompt)

    def _get_cache_inputs(self, source: DataSource) -> object:
        if source.name not in self._cache_inputs:
            # Every source passes the contamination filter, so every key includes that filter's inputs.
            inputs: tuple[object, ...] = source.get_cache_inputs(), self.run_context.held_out_inputs
            if self.run_context.sandbox and source.record_type is Conversation and not source.is_general:
                # Demonstrations list their tools, which depend on sandbox.python.
                inputs = *inputs, get_toolset_inputs(self.run_context.toolset)
            if (system_prompt := self.recipe.harness.system_prompt) and source.record_type is Conversation:
                inputs = *inputs, system_prompt
            if self.recipe.plugins and (isinstance(source, UserTaskSource) or not is_builtin_source(source)):
                inputs = *inputs, compute_plugin_hash(self.recipe.plugins)
            self._cache_inputs[source.name] = inputs
        return self._cache_inputs[source.name]

    def _write_data_files(self, output_directory: Path) -> None:
        sources = [self.sources[name] for name in self.names]
        pair_names = [source.name for source in sources if source.record_type is Task and source.mix_type is TokenMix]

        def iter_qa_pairs() -> Iterator[Row]:
            return chain.from_iterable(map(self.read_rows, pair_names))

        write_jsonl(
            output_directory / "qa.jsonl",
            ({key: row[key] for key in row if key in _PAIR_FIELDS} for row in iter_qa_pairs()),
        )
        system_prompt = self.recipe.harness.system_prompt
        conversations = (
            iter_conversations(source, self.read_rows(source.name), self.run_context.corpus.name, system_prompt)
            for source in sources
            if source.name in pair_names or source.is_general
        )
        write_jsonl(
            output_directory / "messages.jsonl",
            (conversation.to_openai_format() for conversation in chain.from_iterable(conversations)),
        )
        filter_counts = {name: read_source_summary(self.get_stage_path(name)).filter_counts for name in self.names}
        card = build_data_card(
            self.run_context.index,
            map(Task.model_validate, iter_qa_pairs()),
            (
                Conversation.model_validate(row)
                for source in sources
                if source.record_type is Conversation and source.mix_type is TokenMix
                for row in self.read_rows(source.name)
            ),
            filter_counts,
            self.run_context.policy.base.count_tokens,
        )
        write_json(output_directory / "card.json", card)
        write_json(output_directory / "ledger.json", self.run_context.splits.build_snapshot())


def read_source_summary(stage_directory: Path) -> SourceSummary:
    return read_json_as(stage_directory / "summary.json", SourceSummary)


def _get_cost_rank(source: DataSource) -> tuple[bool, bool]:
    return ModelRole.TEACHER in source.required_models, bool(source.required_models)
