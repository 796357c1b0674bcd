"""Times a training step alone and beside busy processes, with studyhall's OpenMP spin count and with libgomp's own.

python -m benchmarks.contention
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from studyhall.core.io import read_jsonl

from .workloads import get_package_directory

OVERRIDES = ("sft.max_steps=3", "sft.batch_size=1", "sft.mix.tulu3=0", "sft.mix.practice=0")
LIBGOMP_SPIN_COUNT = "300000"


def measure_step_seconds(busy_process_count: int, variables: dict[str, str]) -> float:
    """Return the median seconds of a step, while `busy_process_count` other processes each use one full core."""
    with tempfile.TemporaryDirectory() as output_directory, ExitStack() as busy_processes:
        for _ in range(busy_process_count):
            process = busy_processes.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            busy_processes.callback(process.kill)
        command = [
            sys.executable,
            "-m",
            "studyhall.launch",
            "train",
            get_package_directory("jinja2"),
            "--recipe",
            "facts-laptop",
        ]
        command += ["--out", output_directory, *OVERRIDES]
        subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        return median(row["seconds"] for row in read_jsonl(Path(output_directory, "metrics.jsonl")))


if __name__ == "__main__":
    for name, variables in (("studyhall", {}), ("libgomp's default", {"GOMP_SPINCOUNT": LIBGOMP_SPIN_COUNT})):
        for busy_process_count in (0, os.cpu_count() or 1):
            seconds = measure_step_seconds(busy_process_count, variables)
            print(f"{name}, {busy_process_count} busy processes: {seconds:.2f} s a step", flush=True)
