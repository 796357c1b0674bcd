"""Runs Python under bubblewrap, with no network, no home directory, and limits on time and memory."""

import json
import os
import select
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from pydantic import JsonValue

from ..core.container_limits import get_cpu_quota
from ..core.errors import SandboxError
from ..corpus.documents import Corpus
from ..recipes.usage import SandboxConfig
from . import sandbox_mounts as mounts
from .sandbox_container import KILLED_EXIT_CODE, STARTUP_TIMEOUT_SECONDS, ContainerLauncher, ExecutionResult, open_pipe

STANDARD_LIBRARY_CONFIG = SandboxConfig(timeout_seconds=10, memory_gb=2)


class Job(NamedTuple):
    code: str
    tests: str | None = None
    """If None, `code` runs as a script."""


def get_worker_count() -> int:
    """Return the number of sandboxes to run at a time."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpu_count, get_cpu_quota() or cpu_count)


class Sandbox:
    """Starts a new container for each call. It is thread-safe, and touches no file until its first use.

    With `config.python`, code can import that interpreter's packages and `corpus`. Without it, code runs on this
    process's interpreter with only the standard library. Methods raise SandboxError if the container fails to start.
    """

    def __init__(self, config: SandboxConfig = STANDARD_LIBRARY_CONFIG, corpus: Corpus | None = None) -> None:
        self.config, self.corpus = config, corpus if config.python else None
        self._launcher = ContainerLauncher(config, self.corpus)
        # Without this limit, contention for the CPUs would make correct code time out.
        self._cpu_semaphore = threading.Semaphore(get_worker_count())

    @cached_property
    def package_names(self) -> list[str]:
        """The names of the corpus's top-level packages."""
        return [package.name for package in mounts.find_packages(self.corpus)] if self.corpus else []

    def get_cache_inputs(self) -> tuple[object, ...]:
        """Return what determines the result of a program, apart from the corpus. This starts no process."""
        interpreter = self._launcher.interpreter
        distributions = interpreter.list_distributions() if self.config.python else []
        return self.config.timeout_seconds, self.config.memory_gb, interpreter.get_version(), distributions

    def check_available(self) -> None:
        """Raise SandboxError unless the sandbox can run a program."""
        result = self.run_script("pass", timeout_seconds=STARTUP_TIMEOUT_SECONDS)
        if not result.succeeded:
            raise SandboxError(f"The sandbox cannot run an empty program: {result.stderr.strip()}")

    def run_script(
        self, code: str, *, replaced_files: Mapping[str, str] | None = None, timeout_seconds: float | None = None
    ) -> ExecutionResult:
        """Run `code` as `__main__` in /tmp. `replaced_files` maps paths of the corpus to their text for this call."""
        with self._cpu_semaphore, ExitStack() as stack:
            extra_mounts = []
            for path, text in (replaced_files or {}).items():
                if not self.corpus or path not in self.corpus.documents:
                    raise ValueError(f"replaced_files has the path {path!r}, which is not in the corpus.")
                file = stack.enter_context(tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace"))
                print(text, end="", file=file, flush=True)
                extra_mounts += ["--ro-bind", file.name, str(mounts.get_corpus_directory(self.corpus) / path)]
            worker = stack.enter_context(
                self._launcher.start_worker("script", {"code": code}, extra_mounts=extra_mounts)
            )
            worker.wait_until_ready()
            return worker.wait_for_result(timeout_seconds or self.config.timeout_seconds)

    def run_tests(self, code: str, tests: str = "", *, timeout_seconds: float | None = None) -> ExecutionResult:
        """Run `code`, then `tests` on the names that it defines. Return the result of the test process.

        The two run in separate containers, so `code` can neither read the assertions nor set their exit code.
        """
        with self._cpu_semaphore, ExitStack() as workers:
            # With these copies closed, each process reads end of file when the other one exits.
            with open_pipe() as (request_reader, request_writer), open_pipe() as (reply_reader, reply_writer):
                solution_pipes, test_pipes = [request_reader, reply_writer], [reply_reader, request_writer]
                solution_worker = workers.enter_context(
                    self._launcher.start_worker("solution", {"descriptors": [*solution_pipes]}, solution_pipes)
                )
                test_worker = workers.enter_context(
                    self._launcher.start_worker(
                        "tests", {"descriptors": [*test_pipes], "code": code, "tests": tests}, test_pipes
                    )
                )
            solution_worker.wait_until_ready()
            test_worker.wait_until_ready()
            return test_worker.wait_for_result(timeout_seconds or self.config.timeout_seconds)

    def run_batch(
        self,
        jobs: Sequence[Job],
        preloaded_modules: Sequence[str] = (),
        *,
        hash_seed: int = 0,
        timeout_seconds: float | None = None,
    ) -> list[ExecutionResult]:
        """Run `jobs` as `run_script` and `run_tests` would, in one container per CPU that forks for each job.

        `preloaded_modules` are imported once per container. A job can interfere with its tests and with later jobs, so
        use this to verify training data, and never to compute a score.
        """
        job_timeout = timeout_seconds or self.config.timeout_seconds

        def run_shard(shard: Sequence[Job]) -> list[ExecutionResult]:
            results: list[ExecutionResult] = []
            while len(results) < len(shard):
                results += self._run_until_crash(shard[len(results) :], preloaded_modules, hash_seed, job_timeout)
            return results

        shard_count = min(get_worker_count(), len(jobs)) or 1
        with ThreadPoolExecutor(shard_count) as pool:
            shards = list(pool.map(run_shard, (jobs[index::shard_count] for index in range(shard_count))))
        return [shards[index % shard_count][index // shard_count] for index in range(len(jobs))]

    def _run_until_crash(
        self, jobs: Sequence[Job], preloaded_modules: Sequence[str], hash_seed: int, timeout_seconds: float
    ) -> list[ExecutionResult]:
        """Return the results of `jobs`, up to and including the first one that ends the container."""
        arguments: dict[str, JsonValue] = {
            "jobs": [[*job] for job in jobs],
            "preloaded_modules": [*preloaded_modules],
            "timeout_seconds": timeout_seconds,
        }
        with ExitStack() as stack:
            with open_pipe() as (reader, writer):
                result_file = stack.enter_context(open(os.dup(reader), "rb", buffering=0))
                worker = stack.enter_context(
                    self._launcher.start_worker("batch", arguments | {"result_descriptor": writer}, [writer], hash_seed)
                )
            worker.wait_until_ready()
            poller, output = select.poll(), bytearray()
            poller.register(result_file, select.POLLIN)
            while poller.poll(1000 * (timeout_seconds + STARTUP_TIMEOUT_SECONDS)) and (
                chunk := result_file.read(2**16)
            ):
                output += chunk
            results = [ExecutionResult(**json.loads(line)) for line in output.split(b"\n")[:-1]]
            if len(results) < len(jobs):
                results.append(replace(worker.wait_for_result(1), exit_code=KILLED_EXIT_CODE))
            return results


def create_sandbox(config: SandboxConfig, corpus: Corpus) -> Sandbox | None:
    """Return the sandbox that can run `corpus`, or None if `sandbox.python` is not set."""
    return Sandbox(config, corpus) if config.python else None


@cache
def get_standard_library_sandbox() -> Sandbox:
    return Sandbox()


@cache
def is_available() -> bool:
    with suppress(SandboxError):
        get_standard_library_sandbox().check_available()
        return True
    return False
