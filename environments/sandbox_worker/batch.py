"""Runs many jobs in one sandbox, each in forks of a process that has already imported the libraries.

Jobs share no Python state, and /tmp is emptied between them. They are not isolated from each other or from their tests.
"""

from __future__ import annotations

import importlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from .assertion_process import run_tests
from .output import read_output
from .script import run_and_exit, run_script
from .solution_process import SolutionServer

POLL_INTERVAL_SECONDS = 0.002


def preload_modules(names: Sequence[str]) -> None:
    for name in names:
        # A job that imports the module reports the error.
        with suppress(BaseException):
            importlib.import_module(name)
    sys.stdout.flush()
    sys.stderr.flush()


def run_batch(jobs: Sequence[tuple[str, str | None]], timeout_seconds: float, result_descriptor: int) -> None:
    """Write one JSON line to `result_descriptor` for each pair of code and tests. A job without tests is a script."""
    with open(result_descriptor, "w") as result_file:
        for code, tests in jobs:
            print(json.dumps(_run_job(code, tests, timeout_seconds, result_descriptor)), file=result_file, flush=True)
            for entry in os.scandir("/tmp"):
                with suppress(OSError):
                    (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)


def _run_job(
    code: str, tests: str | None, timeout_seconds: float, result_descriptor: int
) -> dict[str, int | str | bool]:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:

        def run_child() -> None:
            os.close(result_descriptor)
            os.setsid()
            _redirect_output(stdout, stderr)
            if tests is None:
                run_script(code)
            else:
                _run_solution_and_tests(code, tests)

        process_id = _fork_process(run_child)
        timed_out = not _wait_for_exit(process_id, timeout_seconds)
        for send_signal in (os.killpg, os.kill):
            with suppress(ProcessLookupError):
                send_signal(process_id, signal.SIGKILL)
        status = os.waitpid(process_id, 0)[1]
        return {
            "exit_code": os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status),
            "stdout": read_output(stdout),
            "stderr": read_output(stderr),
            "timed_out": timed_out,
        }


def _wait_for_exit(process_id: int, timeout_seconds: float) -> bool:
    """Return whether the child `process_id` exits within `timeout_seconds`, without reaping it."""
    deadline = time.monotonic() + timeout_seconds
    while os.waitid(os.P_PID, process_id, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_INTERVAL_SECONDS)
    return True


def _run_solution_and_tests(code: str, tests: str) -> None:
    (request_reader, request_writer), (reply_reader, reply_writer) = os.pipe(), os.pipe()

    def serve_solution() -> None:
        os.close(request_writer)
        os.close(reply_reader)
        with open(os.devnull, "wb") as null_file:
            _redirect_output(null_file, null_file)
        SolutionServer(os.fdopen(request_reader, "rb"), os.fdopen(reply_writer, "wb")).serve_requests()

    _fork_process(serve_solution)
    os.close(request_reader)
    os.close(reply_writer)
    run_tests(os.fdopen(reply_reader, "rb"), os.fdopen(request_writer, "wb"), code, tests)


def _fork_process(function: Callable[[], None]) -> int:
    if process_id := os.fork():
        return process_id
    # `random` reseeds itself after a fork. NumPy does not, so every job would draw the same numbers.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    run_and_exit(function)


def _redirect_output(stdout: IO[bytes], stderr: IO[bytes]) -> None:
    os.dup2(stdout.fileno(), 1)
    os.dup2(stderr.fileno(), 2)
