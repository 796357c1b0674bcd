"""Collects episodes in the agent loop, and weights each by its advantage within its group."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from peft import PeftModel
from torch import Tensor, nn

from ...core.concurrency import map_concurrently
from ...core.hashing import derive_seed
from ...environments.base import Score
from ...environments.training import TrainingEnvironment
from ...inference.clients.base import EngineChatClient
from ...inference.generation import TokenGenerator
from ...models.chat.renderer import Renderer
from ...recipes.model import SamplingConfig
from ...recipes.stages import RLConfig
from ..data.packing import PackedBatch
from ..data.tokenization import TokenizedDataset, TrainingSequence, create_completion_sequence
from ..job import TrainingJob
from ..losses import compute_policy_loss
from .base import EngineFactory, ExampleIndex, Objective, TrainingBatch, register_objective


def compute_reward(score: Score, generated_token_count: int, config: RLConfig, anchor_tokens: float) -> float:
    """Return `score.value` scaled by a citation bonus and a length penalty.

    Both terms are multiplicative, so an incorrect answer has reward 0 at any length. Otherwise, stopping at once
    would be rewarded. The penalty is `config.brevity / 2` when `generated_token_count` equals `anchor_tokens`.
    """
    citation_bonus = config.citation * (score.read_source + score.cited_source) / 2
    length_penalty = config.brevity * generated_token_count / (generated_token_count + anchor_tokens)
    return score.value * (1 + citation_bonus - length_penalty)


def compute_advantages(rewards: Sequence[float]) -> np.ndarray:
    """Return `rewards` minus their mean.

    Dividing by the standard deviation would give a small length difference the weight of a correct answer.
    """
    return np.array(rewards) - np.mean(rewards) if min(rewards) < max(rewards) else np.zeros(len(rewards))


@dataclass
class RolloutCollector:
    sources: dict[str, TokenizedDataset]
    stage: RLConfig
    environment: TrainingEnvironment
    renderer: Renderer
    context_tokens: int
    seed: int
    anchor_tokens: float

    def __call__(self, engine: TokenGenerator, example_indices: Sequence[ExampleIndex], step: int) -> TrainingBatch:
        stage, sampling = self.stage, SamplingConfig(max_tokens=self.stage.max_tokens)
        client = EngineChatClient(
            lambda: engine, self.renderer, sampling, min(self.context_tokens, stage.context_tokens)
        )

        async def run_rollout(sample_key: tuple[str, int, int]) -> tuple[list[TrainingSequence], Score | None, int]:
            source, index, _ = sample_key
            task = self.sources[source].tasks[index]
            budget = self.environment.select_budget(self.seed, step, (source, index))
            seed = derive_seed(self.seed, step, sample_key)
            rollout = await self.environment.router.run_rollout(client, task, budget, seed)
            # Rendering the messages again could tokenize them differently from the sampled ids.
            turns = [
                create_completion_sequence(generation.prompt_ids, generation.token_ids, source)
                for generation in rollout.generations
            ]
            return turns, await self.environment.score_rollout(task, rollout), rollout.episode.generated_tokens

        sample_keys = [(*index, sample) for index in example_indices for sample in range(stage.samples)]
        rollouts = map_concurrently(run_rollout, sample_keys, len(sample_keys))
        rows: list[TrainingSequence] = []
        scores: list[Score] = []
        rewards: list[float] = []
        for group in batched(rollouts, stage.samples):
            # A rollout without a verdict is dropped, so it affects neither the gradient nor its group's baseline.
            scored_rollouts = [(turns, score, token_count) for turns, score, token_count in group if score is not None]
            if not scored_rollouts:
                continue
            group_rewards = [
                compute_reward(score, token_count, stage, self.anchor_tokens)
                for _, score, token_count in scored_rollouts
            ]
            for (turns, score, _), advantage in zip(scored_rollouts, compute_advantages(group_rewards), strict=True):
                rows += [row._replace(weight=float(advantage)) for row in turns if advantage]
                scores.append(score)
            rewards += group_rewards
        metrics = {
            "reward": rewards or [0.0],
            "right_share": [score.value for score in scores] or [0.0],
            "citing_share": [float(score.cited_source) for score in scores] or [0.0],
            "unscored_share": [float(score is None) for _, score, _ in rollouts],
            "completion_tokens": [float(token_count) for *_, token_count in rollouts],
        }
        return TrainingBatch(rows, metrics)


@register_objective("policy_gradient")
class PolicyGradientObjective(Objective[RLConfig]):
    """With one update for each batch, GRPO's ratio is 1, and its gradient is that of weighted cross-entropy."""

    config_class = RLConfig
    forward_passes_per_token = 3
    is_on_policy = True

    def __init__(self, config: RLConfig, job: TrainingJob) -> None:
        super().__init__(config, job)
        if job.environment is None:
            raise ValueError("PolicyGradientObjective requires TrainingJob.environment, which is None.")
        self.collect_rollouts = RolloutCollector(
            job.sources,
            config,
            job.environment,
            job.policy.get_renderer(),
            job.policy.context_tokens,
            job.seed,
            job.anchor_tokens,
        )

    def get_batch(
        self, example_indices: Sequence[ExampleIndex], step: int, open_engine: EngineFactory
    ) -> TrainingBatch:
        with open_engine() as engine:
            return self.collect_rollouts(engine, example_indices, step)

    def compute_token_losses(self, model: nn.Module, unwrapped_model: PeftModel, batch: PackedBatch) -> Tensor:
        return compute_policy_loss(model, unwrapped_model, batch)
