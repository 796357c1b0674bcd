"""The endurance exam stage: one scenario for all arms, and two passes over it in each rollout."""

from typing import TypedDict

from ...core.hashing import compute_hash, derive_seed
from ...eval.endurance.metrics import Metrics, compute_endurance_metrics
from ...eval.endurance.runner import EnduranceRollout, run_endurance_rollout
from ...eval.endurance.scenario import EnduranceScenario
from ...eval.runner import ArmRunner
from ...eval.templates import PROMPTS
from ..context import RunContext


class EnduranceRecord(TypedDict):
    """One row of endurance.jsonl."""

    arm: str
    rollout: int
    passes: list[EnduranceRollout]


def run_endurance_exam(
    run_context: RunContext, arm_runner: ArmRunner, scenario: EnduranceScenario
) -> tuple[Metrics, list[EnduranceRecord]]:
    """Return the arm's endurance metrics, and one record per completed rollout with both of its passes."""
    config, arm = run_context.recipe.eval.endurance, arm_runner.arm
    assert config is not None
    if not arm.hosted:
        max_context_tokens = min(config.context_tokens, run_context.policy.context_tokens // 2)
        config = config.model_copy(update={"context_tokens": max_context_tokens})

    async def run_both_passes(key: str) -> list[EnduranceRollout]:
        passes, notes = [], arm_runner.notes
        for _ in range(2):
            seed = derive_seed(run_context.recipe.seed, key)
            passes.append(
                await run_endurance_rollout(
                    arm_runner.client, scenario, run_context.toolset, config, notes, arm.terse, seed
                )
            )
            notes = f"{arm_runner.notes}\n\n{passes[-1].last_notes}".strip()
        return passes

    keys = [
        compute_hash(scenario, config, PROMPTS.read_templates("endurance*"), index)
        for index in range(run_context.recipe.eval.rollouts)
    ]
    pairs = list(arm_runner.run_with_cache("endurance", list[EnduranceRollout], keys, run_both_passes).values())
    records = [EnduranceRecord(arm=arm.name, rollout=index, passes=pair) for index, pair in enumerate(pairs)]
    return compute_endurance_metrics(scenario, pairs), records
