"""Logprobs, streams and per-request adapters of the local engine, on the packed and the plain path."""

import asyncio
import threading
from contextlib import aclosing
from dataclasses import replace

import pytest
import torch
from support.models import (
    add_random_adapter,
    collect_chunks,
    create_greedy_request,
    generate_reference_greedy,
    load_float32_model,
)

from studyhall.core.concurrency import map_concurrently, run_coroutine
from studyhall.core.errors import ModelError
from studyhall.inference.clients.base import CachedChatClient, EngineChatClient
from studyhall.inference.generation import GenerationRequest
from studyhall.inference.local import engine as local_engine
from studyhall.inference.local.engine import TransformersEngine
from studyhall.models.chat.messages import create_user_message
from studyhall.models.chat.renderer import Renderer
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.model import SamplingConfig

PROMPT_IDS = list(range(30, 50))


@pytest.fixture(params=["packed", "plain"])
def engine(request, tiny, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(local_engine, "uses_plain_path", lambda config: True)
    return TransformersEngine(load_float32_model(tiny["llama"]))


def test_logprobs_are_those_of_the_unmodified_distribution_and_change_no_sample(engine, tiny):
    sampling = SamplingConfig(max_tokens=8, temperature=0.7, top_k=3, presence_penalty=0.01)
    request = GenerationRequest(PROMPT_IDS, sampling, frozenset(), 0)
    requests = [request, replace(request, return_logprobs=True)]
    without_logprobs, generation = map_concurrently(engine.generate_tokens, requests, 2)
    assert without_logprobs == replace(generation, logprobs=None)
    assert (generation.prompt_ids, generation.finish_reason) == (PROMPT_IDS, "length")
    logits = load_float32_model(tiny["llama"])(torch.tensor([PROMPT_IDS + generation.token_ids])).logits[0, -9:-1]
    assert generation.logprobs == pytest.approx(
        logits.log_softmax(-1)[range(8), generation.token_ids].tolist(), abs=1e-4
    )


def test_a_stream_yields_the_generation_token_by_token(engine):
    request = GenerationRequest(PROMPT_IDS, SamplingConfig(max_tokens=60), frozenset(range(60)), 1, None, True)
    generation, chunks = run_coroutine(engine.generate_tokens(request)), collect_chunks(engine, request)
    assert len(chunks) > 1
    assert [chunk.token_ids for chunk in chunks] == [[token_id] for token_id in generation.token_ids]
    assert [chunk.logprobs[0] for chunk in chunks] == pytest.approx(generation.logprobs, abs=1e-4)
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


def test_closing_a_stream_aborts_only_its_request(engine, tiny):
    forward_passes, thread_count = [], threading.active_count()
    engine.model.register_forward_hook(lambda *_: forward_passes.append(1))

    async def read_first_chunk():
        async with aclosing(engine.stream_tokens(create_greedy_request([60, 61], 500))) as chunks:
            await anext(chunks)

    async def run_requests():
        return await asyncio.gather(read_first_chunk(), engine.generate_tokens(create_greedy_request(PROMPT_IDS, 6)))

    _, generation = run_coroutine(run_requests())
    assert generation.token_ids == generate_reference_greedy(load_float32_model(tiny["llama"]), PROMPT_IDS, 6)
    assert len(forward_passes) < 12
    assert threading.active_count() <= thread_count


def test_loading_and_unloading_adapters_leaves_running_requests_intact(engine, tiny, tmp_path):
    references = [load_float32_model(tiny["llama"])]
    for seed in (1, 2):
        references.append(add_random_adapter(load_float32_model(tiny["llama"]), seed))
        references[-1].save_pretrained(tmp_path / str(seed))
    expected_ids = [generate_reference_greedy(model, PROMPT_IDS, 8) for model in references]
    assert len(set(map(tuple, expected_ids))) == 3
    first_adapter = engine.load_adapter(tmp_path / "1", PROMPT_IDS)

    async def switch_during_stream():
        stream = engine.stream_tokens(create_greedy_request(PROMPT_IDS, 8, adapter=first_adapter))
        chunks = [await anext(stream)]
        engine.unload_adapter(first_adapter)
        second_adapter = engine.load_adapter(tmp_path / "2", PROMPT_IDS)
        requests = [create_greedy_request(PROMPT_IDS, 8, adapter=adapter) for adapter in (second_adapter, None) * 2]
        generations = await asyncio.gather(*map(engine.generate_tokens, requests))
        return chunks + [chunk async for chunk in stream], generations

    chunks, generations = run_coroutine(switch_during_stream())
    assert [chunk.token_ids[0] for chunk in chunks] == expected_ids[1]
    results = [(generation.adapter_version, generation.token_ids) for generation in generations]
    assert results == [(2, expected_ids[2]), (None, expected_ids[0])] * 2
    with pytest.raises(ModelError, match=r"version 1\) is not loaded"):
        run_coroutine(engine.generate_tokens(create_greedy_request(PROMPT_IDS, 1, adapter=first_adapter)))


def test_a_failed_step_fails_its_requests_and_leaves_the_engine_usable(engine):
    request = create_greedy_request(PROMPT_IDS, 3)
    expected = run_coroutine(engine.generate_tokens(request))
    with engine.model.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        collect_chunks(engine, request)
    assert run_coroutine(engine.generate_tokens(request)) == expected


def test_a_response_carries_its_generation_and_the_reply_cache_omits_it(tiny, tmp_path):
    engine = TransformersEngine(load_float32_model(tiny["llama"]))
    renderer = Renderer(PretrainedModelRef.resolve_name(tiny["llama"]).tokenizer, "auto", False)
    client = EngineChatClient(lambda: engine, renderer, SamplingConfig(max_tokens=4), 1000, return_logprobs=True)
    messages = [create_user_message("Hello")]
    response = run_coroutine(CachedChatClient(client, "identity", tmp_path).generate_reply(messages, (), 0))
    assert response.generation.prompt_ids == renderer.render_prompt(messages)
    assert len(response.generation.logprobs) == response.generated_tokens
    assert "generation" not in next(tmp_path.iterdir()).read_text()
