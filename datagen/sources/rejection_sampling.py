"""Rejection sampling: keeps the shortest correct episode among several samples for each task."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ...core.concurrency import map_concurrently
from ...core.hashing import derive_seed
from ...core.io import read_jsonl
from ...environments.conversation import Conversation
from ...environments.sandbox import get_worker_count
from ...environments.task import Task
from ...environments.training import TrainingEnvironment
from ...inference.clients.base import ChatClient
from ...recipes.data import OwnDataConfig
from ..source import CorpusSource, GenerationStats, ModelRole


def sample_best_episodes(
    client: ChatClient,
    environment: TrainingEnvironment,
    tasks: Sequence[Task],
    config: OwnDataConfig,
    seed: int,
    filter_counts: Counter[str],
) -> tuple[list[Conversation], int]:
    """Return the selected episodes and the number of tokens computed for all samples."""
    jobs = [
        (task, environment.select_budget(seed, task.id), derive_seed(seed, task.id, index))
        for task in tasks
        for index in range(config.samples)
    ]
    router = environment.router
    rollouts = map_concurrently(lambda job: router.run_rollout(client, *job), jobs, client.concurrency, "own episodes")
    episodes = [rollout.episode for rollout in rollouts]
    # Scoring is a separate pass, since the student and the judge may not fit in memory together.
    concurrency = judge.client.concurrency if (judge := router.context.judge) else get_worker_count()
    scores = map_concurrently(
        lambda index: environment.score_rollout(jobs[index][0], rollouts[index]), range(len(jobs)), concurrency
    )
    if None in scores:
        filter_counts["unscored episodes"] += scores.count(None)
    conversations = []
    for start_index in range(0, len(jobs), config.samples):
        task, budget, _ = jobs[start_index]
        samples = zip(
            episodes[start_index : start_index + config.samples],
            scores[start_index : start_index + config.samples],
            strict=True,
        )
        # With tools available, an answer from memory is the shortest and would train the model to skip verification.
        correct_episodes = [
            episode
            for episode, score in samples
            if score is not None and score.value >= config.min_score and (score.read_source or not budget.steps)
            if not episode.fell_back and episode.follow_up is None
        ]
        best_episode = min(correct_episodes, key=lambda episode: episode.generated_tokens, default=None)
        if best_episode is None:
            filter_counts["never right"] += 1
        else:
            filter_counts["kept"] += 1
            conversations.append(
                Conversation.from_episode(best_episode.messages, router.context.toolset if budget.steps else None, task)
            )
    return conversations, sum(episode.computed_tokens for episode in episodes)


@dataclass(frozen=True)
class RejectionSamplingJob:
    """The inputs of rejection sampling that differ between training stages."""

    cache_inputs: object
    seed: int
    task_files: dict[Path, float]
    """The share of the tasks to sample from each file."""
    create_client: Callable[[], ChatClient]
    create_environment: Callable[[], TrainingEnvironment]


@dataclass
class RejectionSamplingSource(CorpusSource):
    name = "own"
    record_type = Conversation
    required_models = frozenset({ModelRole.POLICY})
    is_on_policy = True

    config: OwnDataConfig
    job: RejectionSamplingJob | None = None

    def bind_stage(self, stage_name: str, job: RejectionSamplingJob) -> Self:
        """Return a copy of this source that samples the episodes of the training stage `stage_name`."""
        source = replace(self, job=job)
        source.name = f"{self.name}-{stage_name}"
        return source

    def get_cache_inputs(self) -> object:
        assert self.job is not None
        return self.job.cache_inputs

    def generate_records(self, stats: GenerationStats) -> list[Conversation]:
        job, tasks = self.job, []
        assert job is not None
        for file, share in job.task_files.items():
            pool = [Task.model_validate(row) for row in read_jsonl(file)]
            tasks += random.Random(job.seed).sample(pool, min(len(pool), math.ceil(share * self.config.tasks)))
        episodes, token_count = sample_best_episodes(
            job.create_client(), job.create_environment(), tasks, self.config, job.seed, stats.filter_counts
        )
        stats.flops = self.models.compute_flops(token_count)
        return episodes

    def format_size_estimate(self) -> str:
        return f"the best of {self.config.samples} episodes on each of up to {self.config.tasks:,} tasks"
