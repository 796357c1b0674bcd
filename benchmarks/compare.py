"""Runs studyhall and its peer alternately for each row, in separate processes, and writes build/bench.json."""

import argparse
import gc
import importlib
import json
import os
import resource
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from studyhall.core.hardware import has_gpu
from studyhall.models.pretrained import PretrainedModelRef

from .workloads import SMOL, BenchmarkConfig, get_package_directory, write_hybrid_model, write_random_9b

# Each row's module, its unit, and the micro-batches that its peer tries on a CPU and on a GPU.
ROWS = {
    "opd": ("training", "completion tokens/s", (1, 4), (4, 8)),
    "sft-agent": ("training", "tokens/s", (1024, 2048), (2, 4)),
    "sft-agent-hybrid": ("training", "tokens/s", (1, 2), (4, 8)),
    "sft-qa": ("training", "tokens/s", (512, 1024), (16, 32)),
    "cpt": ("training", "tokens/s", (1, 2), (2, 4)),
    "eval": ("exam", "episodes/s", (8, 16), (32, 64)),
    "grep": ("grep", "searches/s", (0,), (0,)),
}
PEAK_TFLOPS = {"H100 80GB HBM3": 989, "H200": 989, "A100": 312}
"""Dense bfloat16 throughput, from the manufacturers' data sheets."""


def measure_side(side: str, name: str, benchmark_config: BenchmarkConfig, *size: int) -> tuple[float, float]:
    """Return the throughput of `side` on row `name`, which is 0 if it ran out of memory, and its peak memory in GB."""
    import torch

    with tempfile.TemporaryDirectory(dir=benchmark_config.work_directory) as work_directory:
        module = importlib.import_module(f"benchmarks.{ROWS[name][0]}")
        try:
            rate = getattr(module, f"measure_{side}")(
                name, replace(benchmark_config, work_directory=Path(work_directory)), *size
            )
        except torch.OutOfMemoryError:
            rate = 0
    if not has_gpu():
        return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    peak = torch.cuda.max_memory_allocated()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return rate, peak / 1e9


@cache
def get_worker(side: str) -> ProcessPoolExecutor:
    """Return the executor of `side`.

    On a GPU it reuses one process, to keep its autotuned kernels. On a CPU, measuring peak memory needs a new process.
    """
    return ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=None if has_gpu() else 1)


def compare_sides(
    name: str, benchmark_config: BenchmarkConfig, run_count: int, sizes: list[int] | None
) -> dict[str, Any]:
    def run_side(side: str, *size: int) -> tuple[float, float]:
        rate, peak = get_worker(side).submit(measure_side, side, name, benchmark_config, *size).result()
        print(
            f"  {name}, {side}{''.join(f' at {micro_batch}' for micro_batch in size)}: {rate:.2f}, {peak:.1f} GB",
            flush=True,
        )
        return rate, peak

    if name == "sft-agent-hybrid":
        benchmark_config = replace(
            benchmark_config,
            model=get_worker("ours")
            .submit(write_hybrid_model, benchmark_config.model, benchmark_config.work_directory / name)
            .result(),
        )
    trials = {size: run_side("peer", size) for size in sizes or ROWS[name][2 + has_gpu()]}
    best_size = max(trials, key=lambda size: trials[size][0])
    if not trials[best_size][0]:
        raise SystemExit(f"{name}: the peer ran out of memory at every size. Pass smaller --peer-sizes.")
    our_results, peer_results = [run_side("ours")], [trials[best_size]]
    for _ in range(run_count - 1):
        peer_results.append(run_side("peer", best_size))
        our_results.append(run_side("ours"))
    ours, peer = (median(rate for rate, _ in side) for side in (our_results, peer_results))
    memory = {"ours_peak_gb": max(gb for _, gb in our_results), "peer_peak_gb": max(gb for _, gb in peer_results)}
    details = {
        "unit": ROWS[name][1],
        "runs": run_count,
        "peer_micro_batch": best_size,
        "peer_trials": {size: trial[0] for size, trial in trials.items()},
    }
    return {"name": name, "ours": ours, "peer": peer, "ratio": ours / peer} | memory | details


def get_peak_tflops() -> float | None:
    import torch

    gpu_name = torch.cuda.get_device_name() if has_gpu() else ""
    return next((peak for name, peak in PEAK_TFLOPS.items() if name in gpu_name), None)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"any of: {' '.join(ROWS)}")
    parser.add_argument("--model", default=SMOL, help="a model, or random-9b for Qwen3.5-9B's shape")
    parser.add_argument("--peak-tflops", type=float, help="for cpt's FLOP utilisation, if the GPU is unknown")
    parser.add_argument("--corpus", default="jinja2", help="a directory, or the name of an installed package")
    parser.add_argument("--data", type=Path, default=os.environ.get("STUDYHALL_TEST_DATA", "../shared/data"))
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer-sizes", type=int, nargs="+", help="micro-batches for the peer to try")
    parser.add_argument("--out", type=Path, default="build/bench.json")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRANSFORMERS_VERBOSITY="error", TQDM_DISABLE="1")
    missing_requirements = {"opd": None if (options.data / "mbpp").exists() else "MBPP and IFEval files (--data)"}
    missing_requirements["grep"] = None if shutil.which("rg") else "the rg command"
    results = []
    with tempfile.TemporaryDirectory() as work_directory:
        benchmark_config = BenchmarkConfig(
            options.model,
            get_package_directory(options.corpus),
            options.data.resolve(),
            Path(work_directory),
            options.precision,
        )
        if options.model == "random-9b":
            model_future = get_worker("ours").submit(
                write_random_9b, benchmark_config.corpus, benchmark_config.work_directory / "9b"
            )
            benchmark_config = replace(benchmark_config, model=model_future.result())
            missing_requirements["sft-agent-hybrid"] = "a Llama to scale to; on this model, sft-agent is that row"
        for name in options.rows:
            if missing_requirements.get(name):
                print(f"{name}: skipped, since it needs {missing_requirements[name]}")
                continue
            results.append(row := compare_sides(name, benchmark_config, options.runs, options.peer_sizes))
            print(
                "{name}: {ours:.2f} against {peer:.2f} {unit}, {ratio:.2f}x; "
                "{ours_peak_gb:.1f} against {peer_peak_gb:.1f} GB".format(**row),
                flush=True,
            )
            if name == "cpt" and (peak := options.peak_tflops or get_peak_tflops()):
                # Forward and backward through frozen weights. LoRA, attention and recomputation don't count.
                row["utilisation"] = (
                    4 * PretrainedModelRef.resolve_name(benchmark_config.model).parameters * row["ours"] / peak / 1e12
                )
                print(f"cpt: {row['utilisation']:.0%} model FLOP utilisation")
            options.out.parent.mkdir(parents=True, exist_ok=True)
            options.out.write_text(json.dumps(results, indent=2) + "\n")
