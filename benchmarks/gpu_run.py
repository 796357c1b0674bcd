"""Runs `practice` to its report on random weights of Qwen3.5-9B's shape, and prints tokens/s and peak GPU memory.

    python -m benchmarks.gpu_run DIRECTORY [KEY=VALUE ...]

Nothing is downloaded. A random model finishes no answer, so the sources that it would write are left out.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median

import torch

from studyhall.core.io import read_jsonl
from studyhall.launch.pipeline import run

from .workloads import get_package_directory, write_random_9b

OVERRIDES = (
    "sft.mix.self_study=0 rl.mix.self_study=0 data.history.pairs=100 data.history.episodes=50 "
    "data.ast.token_budget=100000 data.practice.episodes=300 data.tasks.practice=100 data.tasks.budgets=[direct,k2] "
    "sft.mix.explanations=0 sft.mix.own=0 sft.mix.tulu3=0 sft.mix.practice=0.2 sft.rounds=1 sft.max_steps=12 "
    "opd.mix.with_notes=0 opd.prompts=100 opd.max_steps=3 opd.batch_size=16 opd.max_tokens=64 datasets.tulu3=builtin "
    "rl.max_steps=2 rl.batch_size=4 rl.max_tokens=32 retention.prompts=4 retention.max_tokens=32 selection.questions=0 "
    "harness.sampling.max_tokens=32 eval.questions=8 eval.rollouts=1 eval.budgets=[direct,k2]"
)


def measure_run(output_directory: Path, overrides: list[str]) -> dict[str, object]:
    corpus, model_directory = get_package_directory("jinja2"), output_directory / "model"
    if not model_directory.exists():
        write_random_9b(corpus, model_directory)
    torch.cuda.reset_peak_memory_stats()
    start_time = time.monotonic()
    all_overrides = [f"model={model_directory}", *OVERRIDES.split(), *overrides]
    run_directory = run(corpus, all_overrides, recipe="practice", out=output_directory / "run")
    steps = [row for row in read_jsonl(run_directory / "metrics.jsonl") if "tokens_per_second" in row]
    stages = {}
    for stage in dict.fromkeys(row["stage"] for row in steps):
        # The first step compiles and checks the kernels.
        rows = [row for row in steps if row["stage"] == stage][1:]
        stages[stage] = {
            "tokens_per_second": round(median(row["tokens_per_second"] for row in rows)),
            "computed_tokens_per_second": round(median(row["computed_tokens"] / row["seconds"] for row in rows)),
            "step_seconds": [round(row["seconds"], 2) for row in rows],
        }
    return {
        "card": torch.cuda.get_device_name(),
        "seconds": round(time.monotonic() - start_time),
        "peak_allocated_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1),
        "stages": stages,
    }


if __name__ == "__main__":
    print(json.dumps(measure_run(Path(sys.argv[1]), sys.argv[2:]), indent=2))
