"""vLLM's memory plan for Qwen3.5-9B's shape. The expected values are those of vLLM 0.36; see the opt-in test."""

import json
import math
import os
import re
import subprocess
import sys
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from support.models import GPU_MEMORY_MIB, create_engine_manager, write_9b_config
from support.projects import ROOT, build_small_overrides, write_prompts_file

from studyhall.core.errors import StudyError
from studyhall.core.hardware import Hardware
from studyhall.inference import engine_manager
from studyhall.inference import vllm as vllm_module
from studyhall.inference.engine_manager import EngineManager
from studyhall.inference.local.engine import TransformersEngine
from studyhall.inference.vllm import get_serve_options
from studyhall.inference.vllm_plan import GIB, DeviceBudget, PagedCacheLayout, plan_vllm
from studyhall.launch.pipeline import run
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.loader import load_recipe

BLOCK_BYTES = 16.5 * 2**20
TEXT_WEIGHT_BYTES = 16.7 * GIB
TRAINING_BYTES = int(19.3 * GIB)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return PretrainedModelRef.resolve_name(write_9b_config(tmp_path_factory.mktemp("9b")))


def build_budget(gpu_gb, training_bytes=0):
    total_bytes = GPU_MEMORY_MIB[gpu_gb] * 2**20
    return DeviceBudget(total_bytes, total_bytes - GIB // 2, training_bytes, bool(training_bytes))


def test_the_layout_equals_vllms(model):
    layout = PagedCacheLayout.from_config(model.meta_model.config, 2)
    assert (layout.block_tokens, layout.block_bytes) == (528, BLOCK_BYTES)
    assert layout.count_blocks(131072) == 249 + 3 * 3
    assert model.meta_model.num_parameters() * 2 == pytest.approx(TEXT_WEIGHT_BYTES, rel=0.005)


@pytest.mark.parametrize(
    ("gpu_gb", "training_bytes"), [(48, 0), (80, 0), (141, 0), *((size, TRAINING_BYTES) for size in (48, 80, 141))]
)
def test_the_default_context_passes_vllms_start_checks(model, gpu_gb, training_bytes):
    budget = build_budget(gpu_gb, training_bytes)
    plan = plan_vllm(model, 2, 131072, 64, budget)
    requested_bytes = plan.gpu_memory_utilization * budget.total_bytes
    assert requested_bytes + training_bytes < budget.free_bytes
    block_count = (requested_bytes - TEXT_WEIGHT_BYTES - 2 * GIB) // BLOCK_BYTES
    assert block_count > max(plan.max_num_seqs, math.ceil(plan.max_model_len / 528) + 9)
    assert plan.max_num_seqs >= (128 if gpu_gb >= 80 else 16)
    assert (plan.max_model_len, plan.max_lora_rank, plan.language_model_only) == (131072, 64, True)
    assert plan.enable_sleep_mode == bool(training_bytes)


@pytest.mark.skipif("STUDYHALL_TEST_VLLM_PLANNER" not in os.environ, reason="STUDYHALL_TEST_VLLM_PLANNER is not set")
def test_vllms_planner_accepts_the_plan_for_each_gpu(model):
    """STUDYHALL_TEST_VLLM_PLANNER names the Python that `make setup-gpu` installs. No GPU is needed."""
    budgets = [*map(build_budget, GPU_MEMORY_MIB), *(build_budget(size, TRAINING_BYTES) for size in (48, 80, 141))]
    cases = []
    for budget in budgets:
        plan = plan_vllm(model, 2, 131072, 64, budget, may_shorten=True)
        cache_bytes = int(plan.gpu_memory_utilization * budget.total_bytes - TEXT_WEIGHT_BYTES - 2 * GIB)
        cases.append((asdict(plan) | {"enable_sleep_mode": False}, cache_bytes))
    command = [os.environ["STUDYHALL_TEST_VLLM_PLANNER"], "-P", ROOT / "tests/support/vllm_blocks.py"]
    results = json.loads(subprocess.check_output([*command, model.name, json.dumps(cases)]))
    for (options, cache_bytes), (block_tokens, block_count) in zip(cases, results, strict=True):
        print(options, block_count)
        assert (block_tokens, block_count) == (528, cache_bytes // BLOCK_BYTES)
        assert block_count >= options["max_num_seqs"]


def test_the_error_for_a_24_gb_gpu_names_the_longest_context_that_fits(model):
    with pytest.raises(StudyError, match=r"Set harness\.context_tokens=(\d+)") as error:
        plan_vllm(model, 2, 131072, 64, build_budget(24))
    fitting_tokens = int(re.search(r"context_tokens=(\d+)", str(error.value))[1])
    assert fitting_tokens >= 32768
    assert plan_vllm(model, 2, 131072, 64, build_budget(24), may_shorten=True).max_model_len == fitting_tokens
    with pytest.raises(StudyError, match="does not fit"):
        plan_vllm(model, 2, fitting_tokens + 1024, 64, build_budget(24))
    with pytest.raises(StudyError, match=r"training holds 19\.3\. Choose a smaller model, or run vLLM on another GPU"):
        plan_vllm(model, 2, 2048, 64, build_budget(24, TRAINING_BYTES))


def test_a_penalty_outside_vllms_range_is_rejected(tiny):
    recipe = load_recipe("facts-laptop", [f"model={tiny['llama']}", "harness.sampling.presence_penalty=2.5"])
    with pytest.raises(StudyError, match=r"presence_penalty=2\.5 is outside"):
        create_engine_manager(recipe, Hardware("http://127.0.0.1:9/v1")).check_engine()


def test_the_serve_command_accepts_tools(tiny):
    options = " ".join(get_serve_options(PretrainedModelRef.resolve_name(tiny["qwen-multimodal"])))
    assert "--enable-auto-tool-choice --tool-call-parser qwen3_coder --reasoning-parser qwen3" in options
    assert "--max-num-seqs 64" in options
    assert "--language-model-only" in options
    assert "--enable-auto-tool-choice" in get_serve_options(PretrainedModelRef.resolve_name(tiny["llama"]))


class FakeLlm:
    """Follows vLLM's sleep protocol, samples fixed tokens, and records its life cycle in `events`."""

    def __init__(self, events, **options):
        assert options["enable_sleep_mode"]
        self.events, self.outputs = events, []
        self.llm_engine = self.engine_core = self
        events.append("start")

    def sleep(self, level):
        assert self.events[-1] in ("start", "wake")
        self.events.append("sleep")

    def wake_up(self):
        assert self.events[-1] in ("sleep", "train")
        self.events.append("wake")

    def add_request(self, request_id, prompt, options, lora_request):
        assert self.events[-1] in ("start", "wake")
        logprob = SimpleNamespace(logprob=-2 if lora_request else -1)
        self.outputs.append(
            SimpleNamespace(
                finished=True,
                request_id=request_id,
                outputs=[SimpleNamespace(token_ids=[40, 41])],
                prompt_logprobs=[{token_id: logprob} for token_id in prompt["prompt_token_ids"]],
            )
        )

    def step(self):
        outputs, self.outputs = self.outputs, []
        return outputs

    def remove_lora(self, lora_id):
        pass

    def shutdown(self):
        self.events.append("shutdown")


def test_one_engine_serves_all_stages_and_sleeps_through_every_training_step(tiny, project, tmp_path, monkeypatch):
    from studyhall.training import trainers

    events, pack_rows = [], trainers.pack_rows
    vllm = SimpleNamespace(LLM=lambda name, **options: FakeLlm(events, **options), SamplingParams=dict)
    monkeypatch.setitem(sys.modules, "vllm", vllm)
    monkeypatch.setitem(sys.modules, "vllm.lora.request", SimpleNamespace(LoRARequest=lambda *fields: fields))
    monkeypatch.setattr(EngineManager, "_uses_local_vllm", lambda self, model: True)
    for module in (engine_manager, vllm_module):
        monkeypatch.setattr(module, "has_gpu", lambda: True)
    monkeypatch.delattr(TransformersEngine, "run_step")

    def record_training_step(*arguments):
        assert events[-1] in ("sleep", "train")
        events.append("train")
        return pack_rows(*arguments)

    monkeypatch.setattr(trainers, "pack_rows", record_training_step)
    overrides = "opd.mix.tulu3=1 opd.max_steps=2 opd.batch_size=2 opd.max_tokens=4 rl.max_steps=1 rl.batch_size=1"
    overrides += " retention.prompts=2 retention.max_tokens=4 selection.questions=1 selection.snapshots=0"
    all_overrides = build_small_overrides(
        tiny["llama"], *overrides.split(), f"datasets.tulu3={write_prompts_file(tmp_path)}"
    )
    run(project, all_overrides, recipe="facts-laptop", out=tmp_path / "run", hardware=Hardware(precision="bfloat16"))
    assert (events.count("start"), events.count("train"), events.count("shutdown")) == (1, 3 + 2 + 1, 1)


def test_a_reply_ends_at_either_eos_id_of_qwen(tiny):
    renderer = create_engine_manager(load_recipe("facts-laptop", [f"model={tiny['qwen']}"])).policy.get_renderer(
        thinking=False
    )
    eos_ids = renderer.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    assert renderer.stop_token_ids == set(eos_ids)
    assert [renderer.parse_generation([*renderer.encode_text("42"), eos_id]).content for eos_id in eos_ids] == [
        "42",
        "42",
    ]
