import random
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.models import (
    add_random_adapter,
    create_greedy_request,
    generate_reference_greedy,
    generate_token_ids,
    load_float32_model,
)

from studyhall.core.concurrency import map_concurrently
from studyhall.core.errors import StudyError
from studyhall.inference.generation import GenerationRequest
from studyhall.inference.local import engine as local_engine
from studyhall.inference.local.engine import TransformersEngine
from studyhall.inference.local.sampler import sample_tokens
from studyhall.recipes.model import SamplingConfig

PROBE = list(range(30, 50))


@pytest.mark.parametrize("name", ["llama", "qwen"])
@pytest.mark.parametrize("is_cache_small", [False, True])
def test_batched_cached_turns_equal_plain_greedy_decoding(tiny, name, is_cache_small, monkeypatch):
    if is_cache_small:
        monkeypatch.setattr(local_engine, "PREFILL_TOKENS", 50)
    model, rng = load_float32_model(tiny[name]), random.Random(0)
    engine = TransformersEngine(model, cache_bytes=70_000 if is_cache_small else None)
    shared = rng.choices(range(20, 600), k=70)
    jobs = [
        (shared * (index % 3 > 0) + rng.choices(range(20, 600), k=1 + 4 * index), rng.randint(1, 14))
        for index in range(7)
    ]

    async def generate_two_turns(job):
        first = (await engine.generate_tokens(create_greedy_request(*job))).token_ids
        return first, (await engine.generate_tokens(create_greedy_request(job[0] + first + [40, 41], 4))).token_ids

    for (ids, count), (first, second) in zip(jobs * 2, map_concurrently(generate_two_turns, jobs * 2, 9), strict=True):
        assert first == generate_reference_greedy(model, ids, count)
        assert second == generate_reference_greedy(model, ids + first + [40, 41], 4)


@pytest.mark.parametrize("name", ["llama", "qwen"])
def test_shared_prefixes_and_earlier_turns_are_computed_once(tiny, name):
    model, computed = load_float32_model(tiny[name]), []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: computed.append(inputs[0].numel()))
    engine, shared = TransformersEngine(model), list(range(100, 300))

    async def generate_two_turns(index):
        first = await engine.generate_tokens(create_greedy_request([*shared, 20 + index, 21], 3))
        await engine.generate_tokens(create_greedy_request([*shared, 20 + index, 21, *first.token_ids, 22], 1))

    map_concurrently(generate_two_turns, range(8), 8)
    assert sum(computed) == len(shared) + 8 * (2 + 3 + 1)


def test_a_seed_gives_the_same_sample_in_any_batch_and_stops_at_a_stop(tiny):
    engine = TransformersEngine(load_float32_model(tiny["llama"]))
    requests = [
        GenerationRequest([30, 31], SamplingConfig(max_tokens=40), frozenset(range(100)), seed) for seed in range(6)
    ]
    batched_replies = generate_token_ids(engine, requests, 6)
    assert batched_replies == generate_token_ids(engine, requests, 1)
    assert len(set(map(tuple, batched_replies))) == 6
    assert all(ids[-1] < 100 <= min(ids[:-1], default=100) for ids in batched_replies)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (SamplingConfig(), [0.1, 0.5, 0.15, 0.25]),
        (SamplingConfig(top_k=2), [0, 2 / 3, 0, 1 / 3]),
        (SamplingConfig(top_p=0.8), [0, 5 / 9, 1.5 / 9, 2.5 / 9]),
        (SamplingConfig(temperature=0, presence_penalty=1.5), [0, 0, 0, 1]),
    ],
)
def test_the_sampler_draws_from_the_stated_distribution(sampling, expected):
    logits = torch.tensor([[0.1, 0.5, 0.15, 0.25]]).log().repeat(1000, 1)
    counts = Counter(sample_tokens(logits, sampling, [[1]] * 1000, [index / 1000 for index in range(1000)]))
    assert [counts[token] / 1000 for token in range(4)] == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("name", ["llama", "qwen"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_adapter_is_served_as_peft_would_and_leaves_the_base_bit_identical(tiny, tmp_path, name, dtype):
    reference = add_random_adapter(load_float32_model(tiny[name]))
    reference.save_pretrained(tmp_path)
    engine = TransformersEngine(load_float32_model(tiny[name]).to(dtype))
    before = {key: weight.clone() for key, weight in engine.model.state_dict().items()}
    base = generate_token_ids(engine, [create_greedy_request(PROBE, 5)], 1)

    adapter = engine.load_adapter(tmp_path, PROBE)
    expected = TransformersEngine(reference).compute_logprobs(PROBE)
    assert engine.compute_logprobs(PROBE, adapter) == pytest.approx(
        expected, abs=1e-4 if dtype == torch.float32 else 0.3
    )
    if dtype == torch.float32:
        assert generate_token_ids(engine, [create_greedy_request(PROBE, 5, adapter=adapter)], 1) == [
            generate_reference_greedy(reference, PROBE, 5)
        ]

    engine.unload_adapter(adapter)
    assert generate_token_ids(engine, [create_greedy_request(PROBE, 5)], 1) == base
    assert all(torch.equal(weight, before[key]) for key, weight in engine.model.state_dict().items())


def test_an_adapter_that_does_nothing_or_does_not_fit_is_refused(tiny, tmp_path):
    add_random_adapter(load_float32_model(tiny["llama"])).save_pretrained(tmp_path)
    with pytest.raises(StudyError, match="doesn't fit"):
        TransformersEngine(load_float32_model(tiny["qwen"])).load_adapter(tmp_path, PROBE)
    file = tmp_path / "adapter_model.safetensors"
    save_file({key: weight * 0 for key, weight in load_file(file).items()}, file)
    with pytest.raises(StudyError, match="doesn't change"):
        TransformersEngine(load_float32_model(tiny["llama"])).load_adapter(tmp_path, PROBE)
