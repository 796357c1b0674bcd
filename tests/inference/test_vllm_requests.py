"""Checks the requests to a vLLM server against a mock. test_vllm.py uses a real server."""

import pytest
from safetensors.torch import load_file
from support.models import add_random_adapter, collect_chunks, load_float32_model

from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import StudyError
from studyhall.inference.generation import Generation, GenerationChunk, GenerationRequest
from studyhall.inference.vllm import VllmServer
from studyhall.inference.vllm_plan import get_max_lora_rank
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.model import SamplingConfig


def test_adapters_get_unique_names_and_vllm_keys_and_one_without_effect_is_rejected(server, tiny, tmp_path):
    model_ref, keys_by_adapter, logprob_shift = PretrainedModelRef.resolve_name(tiny["qwen-multimodal"]), {}, [1]

    def handle_request(body):
        if "lora_path" in body:
            keys_by_adapter[body["lora_name"]] = list(load_file(f"{body['lora_path']}/adapter_model.safetensors"))
        logprob = -logprob_shift[0] if body.get("model") in keys_by_adapter else 0
        return {"choices": [{"prompt_logprobs": [None, {"2": {"logprob": logprob}}]}]}

    server.script, engine = handle_request, VllmServer(server.url, model_ref)
    for seed in (0, 1):
        add_random_adapter(load_float32_model(model_ref.name), seed).save_pretrained(tmp_path)
        engine.unload_adapter(engine.load_adapter(tmp_path, [1, 2]))
    assert len(keys_by_adapter) == 2
    assert all(".language_model.layers." in key for keys in keys_by_adapter.values() for key in keys)
    logprob_shift[0] = 0
    with pytest.raises(StudyError, match="doesn't change"):
        engine.load_adapter(tmp_path, [1, 2])


def test_every_sampling_field_is_sent_explicitly(server, tiny):
    server.script = lambda body: {"choices": [{"token_ids": [7]}]}
    engine = VllmServer(server.url, PretrainedModelRef.resolve_name(tiny["qwen"]))
    generation = run_coroutine(engine.generate_tokens(GenerationRequest([1], SamplingConfig(), frozenset({7}), 5)))
    assert generation == Generation([1], [7], "stop")
    assert "logprobs" not in server.requests[0]
    neutral_options = {
        "temperature": 1,
        "top_p": 1,
        "top_k": 0,
        "min_p": 0,
        "repetition_penalty": 1,
        "presence_penalty": 0,
    }
    assert server.requests[0].items() >= (neutral_options | {"seed": 5, "max_tokens": 4096}).items()


def test_a_stream_yields_each_events_tokens_and_fails_if_it_ends_early(server, tiny):
    choices = [
        {"token_ids": [5, 6], "logprobs": {"token_logprobs": [-1, -2]}, "finish_reason": None},
        {"token_ids": [7], "logprobs": {"token_logprobs": [-3]}, "finish_reason": "stop"},
    ]
    server.script = lambda body: [{"choices": [choice]} for choice in choices]
    engine = VllmServer(server.url, PretrainedModelRef.resolve_name(tiny["qwen"]))
    request = GenerationRequest([1], SamplingConfig(), frozenset({7}), 5, return_logprobs=True)
    assert collect_chunks(engine, request) == [GenerationChunk([5, 6], [-1, -2]), GenerationChunk([7], [-3], "stop")]
    assert server.requests[0].items() >= {"stream": True, "logprobs": 0}.items()
    choices.pop()
    with pytest.raises(StudyError, match="without a finish_reason"):
        collect_chunks(engine, request)


def test_the_servers_rank_limit_covers_the_adapter():
    assert [get_max_lora_rank(rank) for rank in (4, 17, 256)] == [8, 32, 256]
