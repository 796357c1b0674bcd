"""Opt-in: STUDYHALL_TEST_VLLM names the Python of an environment that has vLLM and studyhall's dependencies."""

import json
import os
import socket
import subprocess
import time
import urllib.request

import pytest
import torch
from support.models import (
    SMOL,
    add_random_adapter,
    collect_chunks,
    create_greedy_request,
    load_float32_model,
    write_trained_qwen,
)
from support.projects import ROOT, build_small_overrides, read_jsonl_rows, write_prompts_file

from studyhall.core.concurrency import run_coroutine
from studyhall.core.hardware import Hardware
from studyhall.inference.local.engine import TransformersEngine
from studyhall.inference.vllm import VllmServer, get_serve_options
from studyhall.launch.pipeline import run
from studyhall.models.pretrained import PretrainedModelRef

pytestmark = pytest.mark.skipif("STUDYHALL_TEST_VLLM" not in os.environ, reason="STUDYHALL_TEST_VLLM is not set")


@pytest.fixture(scope="module")
def server_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"--model {SMOL} --host 127.0.0.1 --port {port} --enforce-eager --enable-lora".split()
    # The module behind `vllm serve`, whose script does not start in the CPU build.
    command = [os.environ["STUDYHALL_TEST_VLLM"], "-m", "vllm.entrypoints.openai.api_server", *options]
    command += get_serve_options(PretrainedModelRef.resolve_name(SMOL))
    variables = {"VLLM_NO_USAGE_STATS": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_CPU_KVCACHE_SPACE": "1"}
    with subprocess.Popen(command, env=os.environ | variables) as server:
        while server.poll() is None:
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5)
                break
            except OSError:
                time.sleep(1)
        assert server.poll() is None
        yield f"http://127.0.0.1:{port}/v1"
        server.terminate()


def test_a_study_runs_on_vllm_and_served_adapters_match_peft(server_url, project, tmp_path):
    from peft import PeftModel

    opd_overrides = (
        "opd.mix.tulu3=1",
        "opd.max_steps=2",
        "opd.batch_size=2",
        "opd.max_tokens=8",
        "opd.learning_rate=1e-3",
    )
    overrides = build_small_overrides(
        SMOL, *opd_overrides, "sft.learning_rate=3e-3", f"datasets.tulu3={write_prompts_file(tmp_path)}"
    )
    directory = run(project, overrides, recipe="facts-laptop", out=tmp_path / "run", hardware=Hardware(server_url))
    assert len(read_jsonl_rows(directory / "episodes.jsonl")) == 24

    model_ref = PretrainedModelRef.resolve_name(SMOL)
    ids = model_ref.tokenizer.encode("Where is `Cart` defined? It is defined in cart.py.")
    engine = VllmServer(server_url, model_ref)
    base_logprobs = torch.tensor(engine.compute_logprobs(ids))
    for adapter in (next(directory.glob("stages/sft-*/adapter")), directory / "adapter"):
        expected = torch.tensor(
            TransformersEngine(
                PeftModel.from_pretrained(model_ref.load_model(torch.float32), adapter)
            ).compute_logprobs(ids)
        )
        handle = engine.load_adapter(adapter, ids)
        peft_difference, base_difference = (
            (torch.tensor(engine.compute_logprobs(ids, handle)) - reference).abs().mean()
            for reference in (expected, base_logprobs)
        )
        print(f"mean difference from PEFT {peft_difference:.3f}, from the base model {base_difference:.3f}")
        assert peft_difference < 0.1 < base_difference / 2
        request = create_greedy_request(ids[:5], 4, adapter=handle, return_logprobs=True)
        generation, chunks = run_coroutine(engine.generate_tokens(request)), collect_chunks(engine, request)
        assert [id_ for chunk in chunks for id_ in chunk.token_ids] == generation.token_ids
        expected_logprobs = engine.compute_logprobs(ids[:5] + generation.token_ids, handle)[4:]
        assert generation.logprobs == pytest.approx(expected_logprobs, abs=0.2)
        assert [value for chunk in chunks for value in chunk.logprobs] == pytest.approx(expected_logprobs, abs=0.2)


IN_PROCESS_SCRIPT = """
import json, sys
from pathlib import Path
from studyhall.core.concurrency import map_concurrently
from studyhall.inference.generation import GenerationRequest
from studyhall.core.hardware import Hardware
from studyhall.inference.engine_manager import EngineManager, EngineRequirements
from studyhall.inference.policy_model import PolicyModel
from studyhall.recipes.model import SamplingConfig
from studyhall.recipes.loader import load_recipe

recipe = load_recipe("facts-laptop")
policy = PolicyModel(sys.argv[1], recipe.harness)
engine_manager = EngineManager(policy, Hardware("vllm", "bfloat16"), EngineRequirements(recipe.lora.rank))
engine, ids, logprobs = engine_manager.get_engine(policy.base), list(range(300, 320)), []

async def stream_with_probes(request):
    chunks = []
    async for chunk in engine.stream_tokens(request):
        chunks.append(chunk)
        engine.compute_logprobs(ids)
    return chunks

for adapter in (None, engine.load_adapter(Path(sys.argv[2]), ids)):
    samplings = [SamplingConfig(max_tokens=count) for count in (3, 5)]
    requests = [GenerationRequest(ids, sampling, frozenset(), 0, adapter, True) for sampling in samplings]
    generations = map_concurrently(engine.generate_tokens, requests, 2)
    assert [(len(item.token_ids), len(item.logprobs)) for item in generations] == [(3, 3), (5, 5)]
    (chunks,) = map_concurrently(stream_with_probes, requests[1:], 1)
    assert len(chunks) > 1 and sum(len(chunk.logprobs) for chunk in chunks) == 5
    logprobs.append(engine.compute_logprobs(ids, adapter))
Path(sys.argv[2], "logprobs.json").write_text(json.dumps(logprobs))
"""


def run_vllm_python(directory, *arguments):
    """Run the vLLM environment's Python in `directory`, on this checkout."""
    if not (directory / "studyhall").exists():
        (directory / "studyhall").symlink_to(ROOT)
    command = [os.environ["STUDYHALL_TEST_VLLM"], *map(str, arguments)]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-6000:]
    return result


@pytest.fixture(scope="module")
def qwen_model(tiny, tmp_path_factory):
    return write_trained_qwen(tiny["qwen"], tmp_path_factory.mktemp("qwen"))


@pytest.mark.parametrize("name", ["SmolLM2", "Qwen3.5"])
def test_vllm_in_process_serves_the_base_and_an_adapter(tmp_path, qwen_model, name):
    model_name = SMOL if name == "SmolLM2" else qwen_model
    model = add_random_adapter(load_float32_model(model_name))
    for key, weight in model.named_parameters():
        weight.data *= 0.2 if "lora_B" in key else 1
    model.save_pretrained(tmp_path / "adapter")
    run_vllm_python(tmp_path, "-c", IN_PROCESS_SCRIPT, model_name, tmp_path / "adapter")
    base, adapted = torch.tensor(json.loads((tmp_path / "adapter/logprobs.json").read_text()))
    expected = torch.tensor(TransformersEngine(model).compute_logprobs(list(range(300, 320))))
    assert (adapted - expected).abs().mean() < (adapted - base).abs().mean() / 3


# vLLM 0.32 rewinds a seeded generator after a partial prefill, which only a GPU's generator supports.
CLI_SCRIPT = """
import studyhall.launch.cli, torch
class CpuGenerator(torch.Generator):
    get_offset, set_offset = lambda self: 0, lambda self, offset: self
if not torch.cuda.is_available():
    torch.Generator = CpuGenerator
studyhall.launch.cli.main()
"""
PRACTICE_OVERRIDES = """data.self_study.passages=2 data.self_study.questions=1 data.self_study.held_out=0
data.own.mix.self_study=0
rl.mix.self_study=0 data.history.pairs=4 data.history.episodes=2
lora.rank=4 data.ast.token_budget=900 data.practice.episodes=6 data.explanations.count=8
data.tulu3.prompts=6 data.own.tasks=4 data.own.samples=2 data.tasks.practice=20 data.tasks.budgets=[direct,k2]
sft.max_steps=2 sft.batch_size=6 opd.batch_size=4 opd.prompts=10 opd.max_tokens=16 rl.batch_size=2 rl.samples=3
rl.max_tokens=48 selection.questions=2 selection.snapshots=1 retention.prompts=2 retention.max_tokens=16
harness.sampling.max_tokens=96 harness.sampling.presence_penalty=0 harness.context_tokens=16384
data.explanations.max_tokens=96 data.tulu3.max_tokens=96 eval.questions=3 eval.rollouts=1 eval.notes_tokens=60"""


def test_practice_runs_every_stage_on_qwen_with_one_engine_start(qwen_model, project, tmp_path):
    engine_options = "--engine", "vllm", "--precision", "bfloat16"
    overrides = f"model={qwen_model}", f"datasets.tulu3={write_prompts_file(tmp_path)}", *PRACTICE_OVERRIDES.split()
    arguments = "run", project, "--recipe", "practice", "--out", tmp_path / "run", *engine_options, *overrides
    result = run_vllm_python(tmp_path, "-c", CLI_SCRIPT, *arguments)
    assert result.stderr.count("Starting vLLM") == 1
    assert {row["stage"] for row in read_jsonl_rows(tmp_path / "run/metrics.jsonl")} >= {
        "sft",
        "sft2",
        "opd",
        "rl",
        "exam",
    }
    assert (tmp_path / "run/report.html").exists()

    result = run_vllm_python(tmp_path, "-c", CLI_SCRIPT, "ask", tmp_path / "run", "What is a cart?", *engine_options)
    assert "Starting vLLM" in result.stderr
    assert len(result.stdout.splitlines()) <= 3
    assert "INFO" not in result.stdout
