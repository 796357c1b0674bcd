"""Measures how far an adapter's answers to general prompts have diverged from the base model's."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch

from ..core.concurrency import map_concurrently
from ..core.console import log_info
from ..core.hashing import derive_seed
from ..environments import sandbox
from ..environments.execution import Problem, run_unit_tests
from ..inference.clients.factory import ChatClientFactory
from ..inference.engine_manager import EngineManager
from ..inference.generation import GenerationRequest
from ..models.chat.messages import create_user_message
from ..models.lora.layers import attach_adapter
from ..recipes.model import SamplingConfig
from .data.packing import pack_rows
from .data.tokenization import TrainingSequence, create_completion_sequence
from .losses import compute_reverse_kl

PACK_TOKENS = 2048


def measure_retention(
    engine_manager: EngineManager,
    max_tokens: int,
    adapter: Path | None,
    prompts: Sequence[str],
    problems: Sequence[Problem],
) -> dict[str, float]:
    """Return the mean answer length and the KL from the base model on `prompts`, and pass@1 on `problems`.

    The KL is the mean over the tokens of the adapter's own answers, sampled at temperature 1.
    """
    client = ChatClientFactory(engine_manager).create_policy_client(adapter, max_tokens=max_tokens)
    renderer, sampling = client.renderer, SamplingConfig(max_tokens=max_tokens)

    async def sample_answer(prompt: str) -> TrainingSequence:
        ids = renderer.render_prompt([create_user_message(prompt)])
        request = GenerationRequest(ids, sampling, renderer.stop_token_ids, derive_seed(prompt))
        generation = await client.get_engine().generate_tokens(request)
        return create_completion_sequence(ids, generation.token_ids, "")

    rows = map_concurrently(sample_answer, prompts, client.concurrency, "retention")
    metrics = {"answer_tokens": fmean(int(row.mask.sum()) for row in rows), "kl": 0.0}
    if problems and not sandbox.is_available():
        log_info("retention: bubblewrap doesn't work here, so no model-written code is run and pass@1 is omitted.")
    elif problems:
        replies = map_concurrently(
            lambda problem: client.generate_reply([create_user_message(problem.prompt)], (), 0),
            problems,
            client.concurrency,
            "pass@1",
        )
        metrics["mbpp_pass_at_1"] = 100 * fmean(
            run_unit_tests(reply.message.content, problem) for reply, problem in zip(replies, problems, strict=True)
        )
    if adapter:
        engine_manager.suspend_engine()
        hardware = engine_manager.hardware
        with (
            torch.no_grad(),
            attach_adapter(engine_manager.policy.base.load_model(hardware.dtype, hardware.device), adapter) as model,
        ):
            metrics["kl"] = (
                torch.cat([compute_reverse_kl(model, model, pack) for pack in pack_rows(rows, PACK_TOKENS)])
                .mean()
                .item()
            )
    return metrics
