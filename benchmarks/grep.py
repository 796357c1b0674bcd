"""Searches per second over 10,000 files, for the grep tool and for the `rg` command."""

import shutil
import subprocess
import sysconfig
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from studyhall.core.concurrency import run_coroutine
from studyhall.corpus.documents import load_corpus
from studyhall.environments.tools.files import FileToolset
from studyhall.models.chat.messages import ToolCall
from studyhall.recipes.schema import HarnessConfig

from .workloads import BenchmarkConfig

FILE_COUNT = 10_000
# All have few matches or none, so that neither side can stop early.
PATTERNS = (
    "def merge_and_unload",
    "NoSuchIdentifier",
    r"(def|class) get_\w+_scheduler\b",
    r"(?i)frobnicate",
    r"\w+Zebra\w+\(",
    r"raise \w+Error\(\d+\)",
)
ROUND_COUNT = 3


def measure_ours(name: str, benchmark_config: BenchmarkConfig) -> float:
    toolset = FileToolset(load_corpus(_prepare_files(benchmark_config)), HarnessConfig())
    return _measure_rate(
        lambda pattern: run_coroutine(toolset.call_tool(ToolCall(name="grep", arguments={"pattern": pattern})))
    )


def measure_peer(name: str, benchmark_config: BenchmarkConfig, size: int) -> float:
    directory = _prepare_files(benchmark_config)
    return _measure_rate(
        lambda pattern: subprocess.run(["rg", "-n", "--no-ignore", "-e", pattern, directory], capture_output=True)
    )


def _measure_rate(search: Callable[[str], object]) -> float:
    search("warm up")
    start_time = time.monotonic()
    for pattern in PATTERNS * ROUND_COUNT:
        search(pattern)
    return len(PATTERNS) * ROUND_COUNT / (time.monotonic() - start_time)


def _prepare_files(benchmark_config: BenchmarkConfig) -> Path:
    directory = benchmark_config.work_directory.parent / "files"
    if not directory.exists():
        sources = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
        for index, file in enumerate(islice(sources, FILE_COUNT)):
            (directory / str(index // 100)).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, directory / str(index // 100) / f"{index}.py")
    return directory
