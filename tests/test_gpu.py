"""GPU-only code paths: compiled kernels, flash-linear-attention and CUDA graphs. Nothing is downloaded."""

import random

import pytest
import torch
import transformers
from support.models import (
    add_random_adapter,
    build_branching_sequences,
    compute_flat_gradient,
    compute_reference_logprobs,
    generate_token_ids,
)
from support.projects import build_small_overrides, read_jsonl_rows, write_prompts_file

from benchmarks.workloads import get_package_directory, write_random_9b
from studyhall.core.concurrency import map_concurrently
from studyhall.core.hardware import Hardware, has_gpu
from studyhall.inference.generation import GenerationRequest
from studyhall.inference.local import cuda_graphs, kv_cache
from studyhall.inference.local.engine import TransformersEngine
from studyhall.launch.pipeline import run
from studyhall.models import kernel_checks
from studyhall.models.lora.fused_layer import fuse_lora
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.model import SamplingConfig
from studyhall.training.data.packing import pack_rows
from studyhall.training.losses import compute_cross_entropy, compute_reverse_kl
from studyhall.training.memory import MemoryPlan

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs a GPU")


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Four layers of the 9B model's shape."""
    torch.manual_seed(0)
    return write_random_9b(get_package_directory("jinja2"), tmp_path_factory.mktemp("9b"), num_hidden_layers=4)


@pytest.fixture(autouse=True)
def forbid_fallbacks(monkeypatch):
    """A first-use check that falls back to the stock operation would hide a broken kernel from these tests."""

    def raise_error(name, error):
        raise AssertionError(f"{name} failed its check") from error

    for module in (kernel_checks, cuda_graphs):
        monkeypatch.setattr(module, "report_fallback", raise_error)


def set_slow_decay(model):
    for key, weight in model.named_parameters():
        if key.endswith("A_log"):
            weight.data.fill_(-5)
    return model


def load_stock_model(model_directory, dtype, device):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        model_directory, dtype=dtype, device_map=device, use_kernels=False
    )
    return set_slow_decay(model)


def add_seeded_adapter(model):
    model = add_random_adapter(model)
    generator = torch.Generator().manual_seed(0)
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.data.copy_(torch.randn(weight.shape, generator=generator) * 0.02)
    return model


def compute_plain_loss(model, loss_function):
    loss = 0
    for row in build_branching_sequences():
        student_logprobs = compute_reference_logprobs(model, row)
        if loss_function is compute_cross_entropy:
            loss -= student_logprobs[range(len(student_logprobs)), row.ids[row.mask].tolist()].sum()
        else:
            with torch.no_grad(), model.disable_adapter():
                teacher_logprobs = compute_reference_logprobs(model, row)
            loss += (student_logprobs.exp() * (student_logprobs - teacher_logprobs)).sum()
    return loss


@pytest.mark.parametrize("loss_function", [compute_cross_entropy, compute_reverse_kl])
def test_the_packed_gradient_is_as_near_to_float32_as_stock_bfloat16_is(model_directory, loss_function):
    float32_model = add_seeded_adapter(load_stock_model(model_directory, torch.float32, "cpu"))
    reference_gradient = compute_flat_gradient(
        float32_model, reference_loss := compute_plain_loss(float32_model, loss_function)
    ).cuda()
    bfloat16_model = add_seeded_adapter(load_stock_model(model_directory, torch.bfloat16, "cuda"))
    stock_error = (
        compute_flat_gradient(bfloat16_model, compute_plain_loss(bfloat16_model, loss_function)) - reference_gradient
    ).norm() / reference_gradient.norm()

    model = add_seeded_adapter(
        set_slow_decay(PretrainedModelRef.resolve_name(model_directory).load_model(torch.bfloat16, "cuda"))
    ).train()
    fuse_lora(model)
    for checkpointing in (False, True):
        MemoryPlan(model, Hardware(checkpointing=checkpointing)).configure_checkpointing(100)
        with torch.autocast("cuda", torch.bfloat16):
            loss = sum(loss_function(model, model, pack).sum() for pack in pack_rows(build_branching_sequences(), 250))
        error = (compute_flat_gradient(model, loss) - reference_gradient).norm() / reference_gradient.norm()
        print(f"{loss_function.__name__}: gradient error {error:.4f}, stock {stock_error:.4f}")
        assert loss.item() == pytest.approx(reference_loss.item(), rel=0.01)
        assert error < min(1.25 * stock_error, 0.1)


def test_graphed_decoding_picks_the_stock_model_s_best_tokens(model_directory):
    engine = TransformersEngine(
        set_slow_decay(PretrainedModelRef.resolve_name(model_directory).load_model(torch.bfloat16, "cuda"))
    )
    reference, rng = load_stock_model(model_directory, torch.bfloat16, "cuda"), random.Random(0)
    shared = rng.choices(range(20, 600), k=200)
    # Rows leave and join, cross a length step and outgrow the cache, and each of those changes the graph.
    jobs = [(shared + rng.choices(range(20, 600), k=1 + 4 * index), rng.randint(5, 200)) for index in range(14)]

    async def generate_two_turns(job):
        ids, sampled_indices = job[0], []
        for count in (job[1], 9):
            reply = await engine.generate_tokens(
                GenerationRequest(ids, SamplingConfig(temperature=0, max_tokens=count), frozenset(), 0)
            )
            sampled_indices += range(len(ids), len(ids) + count)
            ids = [*ids, *reply.token_ids, 40, 41]
        return torch.tensor(ids).cuda(), torch.tensor(sampled_indices).cuda()

    for ids, sampled_indices in map_concurrently(generate_two_turns, jobs, 11):
        with torch.no_grad():
            logits = reference(input_ids=ids[None], use_cache=False).logits[0, sampled_indices - 1].float()
        # Rounding can swap two near-equal best tokens. A random token's logit would be about 5 lower.
        assert (logits.amax(1) - logits.gather(1, ids[sampled_indices, None])[:, 0]).max() < 0.25
    assert any(graph.recording for graph in engine._graphs._graphs.values())


def test_decoding_recovers_from_a_fault_in_a_real_graph_capture(model_directory, monkeypatch):
    model, reported_names = PretrainedModelRef.resolve_name(model_directory).load_model(torch.bfloat16, "cuda"), []
    requests = [
        GenerationRequest([30 + index, 50, 70], SamplingConfig(temperature=0, max_tokens=12), frozenset(), 0)
        for index in range(8)
    ]
    expected = generate_token_ids(TransformersEngine(model), requests, 8)
    attend = kv_cache.CacheLayout.compute_attention

    def attend_and_synchronize(self, layer, query, *arguments):
        query.sum().item()  # Not permitted during a capture.
        return attend(self, layer, query, *arguments)

    monkeypatch.setattr(kv_cache.CacheLayout, "compute_attention", attend_and_synchronize)
    monkeypatch.setattr(cuda_graphs.DecodeGraphs, "is_enabled", True)
    monkeypatch.setattr(cuda_graphs, "report_fallback", lambda name, error: reported_names.append(name))
    replies = generate_token_ids(TransformersEngine(model), requests, 8)
    assert len(reported_names) == 1
    # Rounding differs with the padded length, and can swap near-equal tokens later on.
    assert [reply[:4] for reply in replies] == [reply[:4] for reply in expected]
    assert torch.randn(4, device="cuda").isfinite().all()


def test_a_complete_run_trains_and_evaluates(model_directory, project, tmp_path):
    opd = "opd.mix.tulu3=1", "opd.max_steps=2", "opd.batch_size=3", "opd.samples=2", "opd.max_tokens=8"
    overrides = build_small_overrides(
        model_directory, *opd, f"datasets.tulu3={write_prompts_file(tmp_path)}", "data.practice.max_tokens=4000"
    )
    overrides += "sft.max_tokens=4096", "sft.learning_rate=2e-4", "sft.max_steps=6"
    run_directory = run(
        project, overrides, recipe="facts-laptop", out=tmp_path / "run", hardware=Hardware("transformers", "auto")
    )
    losses = [row["loss"] for row in read_jsonl_rows(run_directory / "metrics.jsonl") if row["stage"] == "sft"]
    assert losses[-1] < losses[0]
    assert {row["arm"] for row in read_jsonl_rows(run_directory / "episodes.jsonl")} == {"base", "adapter"}
