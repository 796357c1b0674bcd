"""Runs one arm through the exam. Each episode is written to disk when it ends."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field, TypeAdapter

from ..agent.loop import Episode, StepBudget
from ..core.concurrency import CircuitBreaker, map_concurrently
from ..core.console import log_info
from ..core.hashing import compute_hash, derive_seed
from ..core.jsonl_cache import JsonlCache
from ..core.stage_cache import GENERATOR_VERSIONS
from ..environments.base import PromptOptions
from ..environments.registry import EnvironmentRouter
from ..environments.scorers.short_answer import get_answer_type, has_short_answer
from ..environments.task import Task
from ..environments.templates import read_harness_templates
from ..environments.tools.registry import get_toolset_inputs
from ..inference.clients.base import ChatClient
from ..inference.clients.factory import ChatClientFactory
from ..models.lora.adapter import compute_adapter_hash
from ..models.pretrained import get_chat_identity
from ..recipes.model import ChatModelConfig
from ..recipes.schema import EvalConfig
from .arms import Arm


class EpisodeRecord(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """One episode of the exam and, after grading, its scores."""

    arm: str
    task: str
    budget: str
    rollout: int
    episode: Episode
    scores: dict[str, float] = {}
    """Lenient and strict, from 0 to 100."""
    outcome: str = "not graded"
    criterion_results: dict[str, bool] = Field(default={}, validation_alias="marks", serialization_alias="marks")
    found_symbol: bool | None = None
    """Whether the first search named a real symbol and matched. None if there was no search."""
    metrics: dict[str, float] = Field(default={}, validation_alias="figures", serialization_alias="figures")
    """The trajectory metrics and those of the task's environment."""


class ArmRunner:
    """Runs an arm with its notes and tools. Results are cached under a hash of all inputs that determine them."""

    def __init__(
        self,
        client_factory: ChatClientFactory,
        router: EnvironmentRouter,
        arm: Arm,
        notes: str,
        directory: Path,
        seed: int,
        hosted_config: ChatModelConfig | None = None,
    ) -> None:
        """`hosted_config` is the model that `arm.hosted` names. Without it, the arm uses the policy model."""
        self.router, self.arm, self.notes, self._directory = router, arm, notes, directory
        self._client_factory, self._seed, self._hosted_config = client_factory, seed, hosted_config
        self.toolset = router.context.toolset

    @cached_property
    def key(self) -> str:
        policy, arm, corpus = self._client_factory.policy, self.arm, self.toolset.corpus
        if arm.is_bm25:
            return compute_hash("bm25", corpus.hash, GENERATOR_VERSIONS["episodes"])
        model = get_chat_identity(self._hosted_config) if self._hosted_config else policy.base.identity
        arm_inputs = arm.adapter and compute_adapter_hash(arm.adapter), self.notes, arm.terse, arm.thinking
        if arm.rag:
            arm_inputs = *arm_inputs, "rag"
        harness_inputs = (
            policy.harness,
            get_toolset_inputs(self.toolset),
            read_harness_templates(),
            GENERATOR_VERSIONS["episodes"],
        )
        return compute_hash(model, arm_inputs, harness_inputs, self._seed, corpus.hash)

    @cached_property
    def client(self) -> ChatClient:
        if self._hosted_config:
            return self._client_factory.create_chat_client(self._hosted_config)
        return self._client_factory.create_policy_client(self.arm.adapter, self.arm.thinking)

    def run_episodes(self, exam: Sequence[Task], config: EvalConfig) -> list[EpisodeRecord]:
        jobs = {
            self._compute_episode_key(task, budget, rollout): (task, budget, rollout)
            for budget in config.budgets
            for task in exam
            for rollout in range(config.rollouts)
        }

        async def run_job(key: str) -> Episode:
            task, budget, _ = jobs[key]
            if self.arm.is_bm25:
                return self.router.get_environment(task).run_search_baseline(task)
            seed = derive_seed(self._seed, key)
            options = PromptOptions(self.notes, self.arm.terse, self.arm.rag)
            rollout = await self.router.run_rollout(self.client, task, StepBudget.from_name(budget), seed, options)
            return rollout.episode

        episodes_by_key = self.run_with_cache("episodes", Episode, list(jobs), run_job)
        return [
            EpisodeRecord(arm=self.arm.name, task=task.id, budget=budget, rollout=rollout, episode=episodes_by_key[key])
            for key, (task, budget, rollout) in jobs.items()
            if key in episodes_by_key
        ]

    def run_with_cache[Result](
        self,
        cache_name: str,
        result_type: type[Result],
        keys: Sequence[str],
        compute_result: Callable[[str], Awaitable[Result]],
    ) -> dict[str, Result]:
        """Call `compute_result` for each uncached key in `keys`, and return the results by key.

        A key whose request failed is absent from the results, and the next call retries it.
        """
        path = self._directory / f"{cache_name}-{self.key}.jsonl"
        label = f"{'exam' if cache_name == 'episodes' else cache_name}: {self.arm.name}"
        with FileLock(path.with_name(f".{path.stem}.lock")):
            cache, circuit_breaker = JsonlCache(path), CircuitBreaker(cache_name)

            async def compute_and_store(key: str) -> None:
                cache.write_entry(key, await compute_result(key))

            if pending_keys := [key for key in keys if key not in cache.entries]:
                map_concurrently(
                    circuit_breaker.wrap_request(compute_and_store),
                    pending_keys,
                    1 if self.arm.is_bm25 else self.client.concurrency,
                    label,
                )
            else:
                log_info(f"{label}: already done")
        if circuit_breaker.failure_count:
            log_info(
                f"{label}: {circuit_breaker.failure_count} episodes are missing. {circuit_breaker.last_error_message}"
            )
        type_adapter = TypeAdapter(result_type)
        return {key: type_adapter.validate_python(cache.entries[key]) for key in keys if key in cache.entries}

    def _compute_episode_key(self, task: Task, budget: str, rollout: int) -> str:
        """Return a hash of the prompt inputs of an episode. A change to the gold answer alone only regrades it."""
        question = self.router.get_environment(task).format_question(task)
        answer_type = has_short_answer(task) and get_answer_type(task)
        return compute_hash(task.id, question, task.target, answer_type, budget, rollout)
