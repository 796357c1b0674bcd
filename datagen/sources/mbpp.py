"""MBPP traces that the base model writes itself. Trained on, they hold it close to its own way of thinking."""

import asyncio
import os
from collections import Counter
from collections.abc import Sequence

from ...core.concurrency import map_concurrently
from ...core.errors import StudyError
from ...core.hashing import derive_seed
from ...environments import sandbox
from ...environments.conversation import Conversation
from ...environments.execution import Problem, run_unit_tests
from ...inference.clients.base import ChatClient
from ...models.chat.messages import create_user_message
from ...recipes.data import MbppDataConfig


def generate_mbpp_traces(
    client: ChatClient, problems: Sequence[Problem], settings: MbppDataConfig, seed: int, filter_counts: Counter[str]
) -> list[Conversation]:
    if settings.verify and not sandbox.is_available():
        raise StudyError(
            "data.mbpp.verify=true needs bubblewrap, which doesn't work here. Install it, or set the mbpp share to 0."
        )
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def trace(job: tuple[Problem, int]) -> Conversation | None:
        problem, sample = job
        reply = await client.generate_reply(
            [create_user_message(problem.prompt)], (), derive_seed(seed, problem.prompt, sample)
        )
        if reply.cut_off or not reply.message.content:
            verdict = "cut off"
        elif not settings.verify:
            verdict = "kept unverified"
        else:
            async with cores:
                has_passed = await asyncio.to_thread(run_unit_tests, reply.message.content, problem)
            verdict = "kept" if has_passed else "fails its tests"
        filter_counts[verdict] += 1
        return (
            Conversation(messages=[create_user_message(problem.prompt), reply.message], kind="mbpp")
            if "kept" in verdict
            else None
        )

    jobs = [(problem, sample) for problem in problems[: settings.problems] for sample in range(settings.samples)]
    traces = list(filter(None, map_concurrently(trace, jobs, client.concurrency, "mbpp")))
    if not traces:
        raise StudyError(
            f"No MBPP trace was usable ({dict(filter_counts)}). Raise data.mbpp.problems, data.mbpp.samples or "
            "data.mbpp.max_tokens, or set the mbpp share to 0."
        )
    return traces
