"""Episodes per second at k5, for studyhall's engine and for batched `generate`, turn by turn.

An untrained small model never calls a tool. So the turns come from scripted episodes: each side gets each
turn's real prompt, and greedily generates as many tokens as the scripted turn has.
"""

import time

import torch
from transformers import AutoModelForCausalLM

from studyhall.core.concurrency import map_concurrently
from studyhall.inference.generation import GenerationRequest
from studyhall.launch.context import RunContext
from studyhall.launch.stages.data import DatasetBuilder
from studyhall.recipes.model import SamplingConfig

from .workloads import BenchmarkConfig, build_long_system_prompt

EPISODE_COUNT = 64
Turn = tuple[list[int], int]
"""The ids that follow the last turn's reply, and how many tokens to generate."""


def measure_ours(name: str, benchmark_config: BenchmarkConfig) -> float:
    run_context, episodes = _build_episodes(benchmark_config)
    engine = run_context.engine_manager.get_engine(run_context.policy.base)

    async def run_rollout(turns: list[Turn]) -> None:
        ids: list[int] = []
        for prompt_ids, token_count in turns:
            ids = ids + prompt_ids
            request = GenerationRequest(ids, SamplingConfig(temperature=0, max_tokens=token_count), frozenset(), 0)
            ids = ids + (await engine.generate_tokens(request)).token_ids

    start_time = time.monotonic()
    map_concurrently(run_rollout, episodes, run_context.client_factory.create_policy_client().concurrency)
    return EPISODE_COUNT / (time.monotonic() - start_time)


def measure_peer(name: str, benchmark_config: BenchmarkConfig, batch_size: int) -> float:
    run_context, episodes = _build_episodes(benchmark_config)
    hardware = run_context.hardware
    model = AutoModelForCausalLM.from_pretrained(
        benchmark_config.model, dtype=hardware.dtype, device_map=hardware.device
    )
    contexts: list[list[int]] = [[] for _ in episodes]
    start_time = time.monotonic()
    for turn in range(max(map(len, episodes))):
        active = [index for index, turns in enumerate(episodes) if turn < len(turns)]
        for index in active:
            contexts[index] += episodes[index][turn][0]
        active.sort(key=lambda index: len(contexts[index]))
        for batch in (active[start : start + batch_size] for start in range(0, len(active), batch_size)):
            inputs = run_context.policy.base.tokenizer.pad(
                {"input_ids": [contexts[index] for index in batch]}, padding_side="left", return_tensors="pt"
            )
            max_token_count = max(episodes[index][turn][1] for index in batch)
            with torch.inference_mode():
                output = model.generate(
                    **inputs.to(model.device),
                    do_sample=False,
                    min_new_tokens=max_token_count,
                    max_new_tokens=max_token_count,
                )
            for index, ids in zip(batch, output[:, -max_token_count:].tolist(), strict=True):
                contexts[index] += ids[: episodes[index][turn][1]]
    return EPISODE_COUNT / (time.monotonic() - start_time)


def _build_episodes(benchmark_config: BenchmarkConfig) -> tuple[RunContext, list[list[Turn]]]:
    run_context = benchmark_config.create_run_context(f"data.practice.episodes={EPISODE_COUNT}")
    system_message, episodes = build_long_system_prompt(run_context), []
    for conversation in DatasetBuilder(run_context).generate_rows("practice"):
        ids, mask = run_context.policy.get_renderer().render_training_sequences(
            [system_message, *conversation.messages[1:]], conversation.tools
        )[-1]
        boundaries = [0, *(index for index in range(1, len(ids)) if mask[index] != mask[index - 1]), len(ids)]
        episodes.append(
            [
                (ids[prompt_start:reply_start], reply_end - reply_start)
                for prompt_start, reply_start, reply_end in zip(
                    boundaries[::2], boundaries[1::2], boundaries[2::2], strict=False
                )
            ]
        )
    return run_context, episodes
