"""The environments as RL and rejection sampling use them: with training budgets and one way of grading."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..agent.loop import StepBudget
from ..core.console import log_info
from ..core.errors import RetryableRequestError
from ..core.hashing import derive_seed
from .base import Score
from .registry import EnvironmentRouter
from .rollout import Rollout
from .task import Task


@dataclass
class TrainingEnvironment:
    router: EnvironmentRouter
    budgets: Sequence[str]
    grading: str = "lenient"
    _has_reported_failure: bool = field(default=False, init=False)

    def select_budget(self, *key: object) -> StepBudget:
        return StepBudget.from_name(self.budgets[derive_seed(key) % len(self.budgets)])

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score | None:
        """Score `rollout` under `grading`. Return None if the scorer fails, and the caller then drops the rollout."""
        try:
            score = await self.router.score_rollout(task, rollout)
        except RetryableRequestError as error:
            if not self._has_reported_failure:
                log_info(f"The judge failed on an episode. Such episodes are dropped and counted as unscored. {error}")
            self._has_reported_failure = True
            return None
        return replace(score, value=score.get_value(self.grading))
