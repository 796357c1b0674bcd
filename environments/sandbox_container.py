"""Starts the worker in a bubblewrap container, with no network, no home directory and resource limits."""

import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from ..core.errors import SandboxError
from ..corpus.documents import Corpus
from ..recipes.usage import SandboxConfig
from . import sandbox_mounts as mounts
from .sandbox_interpreter import Interpreter, find_interpreter
from .sandbox_worker.output import read_output

STARTUP_TIMEOUT_SECONDS = 120
MAX_FILE_BYTES = 2**24
MAX_TEMPORARY_BYTES = 2**26
MAX_PROCESSES = 256
KILLED_EXIT_CODE = 137

_WORKER_DIRECTORY = Path(__file__).with_name("sandbox_worker")
_WORKER_COMMAND = (
    f"import sys; sys.path[0] = '{mounts.WORKER_MOUNT}'; from sandbox_worker.main import main; "
    "sys.path.append(sys.path.pop(0)); main()"
)
_ENVIRONMENT = {
    "HOME": "/tmp",
    "PATH": f"{mounts.VENV_MOUNT}/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    # Each thread and each malloc arena reserves address space, which counts toward the memory limit.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",
}


@dataclass(frozen=True)
class ExecutionResult:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.timed_out


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]
    ready_descriptor: int

    def wait_until_ready(self) -> None:
        poller = select.poll()
        poller.register(self.ready_descriptor, select.POLLIN)
        if not poller.poll(1000 * STARTUP_TIMEOUT_SECONDS) or not os.read(self.ready_descriptor, 1):
            reason = read_output(self.stderr).strip()[-500:] or f"no response in {STARTUP_TIMEOUT_SECONDS} seconds"
            raise SandboxError(f"The sandbox failed to start: {reason}")

    def wait_for_result(self, timeout_seconds: float) -> ExecutionResult:
        try:
            exit_code, timed_out = self.process.wait(timeout_seconds), False
        except subprocess.TimeoutExpired:
            exit_code, timed_out = KILLED_EXIT_CODE, True
        if exit_code < 0:
            # bubblewrap reports a signal to the code as 128 + N, so this signal was sent to bubblewrap itself.
            raise SandboxError(f"The sandbox was terminated by signal {-exit_code}.")
        return ExecutionResult(exit_code, read_output(self.stdout), read_output(self.stderr), timed_out)


class ContainerLauncher:
    """Starts containers that mount the interpreter of `config` and, if it is not None, `corpus`."""

    def __init__(self, config: SandboxConfig, corpus: Corpus | None) -> None:
        self.config, self.corpus = config, corpus
        self._directory: Path | None = None
        self._directory_lock = threading.Lock()

    @cached_property
    def interpreter(self) -> Interpreter:
        interpreter = find_interpreter(self.config.python or sys.executable)
        return interpreter if self.config.python else replace(interpreter, venv_library_directory=None)

    @contextmanager
    def start_worker(
        self,
        role: str,
        arguments: dict[str, JsonValue],
        descriptors: Sequence[int] = (),
        hash_seed: int = 0,
        extra_mounts: Sequence[str] = (),
        directory: Path | None = None,
    ) -> Iterator[Worker]:
        """Start a container that inherits `descriptors` and runs the worker in `role`, and kill it on exit."""
        if shutil.which("bwrap") is None:
            raise SandboxError("The sandbox needs Linux and bubblewrap, and `bwrap` is not on PATH. Install it.")
        has_corpus = self.corpus is not None and role != "tests"
        limits = {
            "RLIMIT_AS": int(self.config.memory_gb * 2**30),
            "RLIMIT_FSIZE": MAX_FILE_BYTES,
            # Threads count as processes, and libraries start some for each of the host's CPUs.
            "RLIMIT_NPROC": MAX_PROCESSES + 4 * (os.cpu_count() or 1),
            "RLIMIT_CORE": 0,
        }
        request = {"role": role, "arguments": arguments, "limits": limits}
        request["import_roots"] = self._import_roots if has_corpus else []
        with ExitStack() as stack:
            try:
                command = self._build_command(
                    directory or self._prepare_directory(), has_corpus, extra_mounts, hash_seed
                )
                stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
                with tempfile.TemporaryFile() as request_file, open_pipe() as (reader, writer):
                    stack.callback(os.close, ready_descriptor := os.dup(reader))
                    request_file.write(json.dumps(request | {"ready_descriptor": writer}).encode())
                    request_file.seek(0)
                    process = subprocess.Popen(
                        [*command, str(request_file.fileno())],
                        stdin=subprocess.DEVNULL,
                        stdout=stdout,
                        stderr=stderr,
                        pass_fds=[request_file.fileno(), writer, *descriptors],
                        env={"PATH": os.environ.get("PATH", os.defpath)},
                    )
            except OSError as error:
                raise SandboxError(f"The sandbox failed to start: {error}") from error
            stack.enter_context(process)
            stack.callback(process.kill)
            yield Worker(process, stdout, stderr, ready_descriptor)

    def _prepare_directory(self) -> Path:
        """Return the directory of the files to mount, which the first call writes."""
        with self._directory_lock:
            if self._directory is None:
                directory = Path(tempfile.mkdtemp(prefix="studyhall-sandbox-"))
                weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
                mounts.write_venv(self.interpreter, directory / "venv")
                if self.corpus:
                    mounts.write_corpus(self.corpus, directory / "corpus")
                    self._compile_corpus(self.corpus, directory)
                self._directory = directory
            return self._directory

    def _compile_corpus(self, corpus: Corpus, directory: Path) -> None:
        """Write the bytecode of the corpus's packages, which a read-only mount would recompile on every import."""
        packages = [str(package) for package in mounts.find_packages(corpus)]
        code = f"import compileall\nfor package in {packages!r}: compileall.compile_dir(package, quiet=2)"
        writable_mount = ["--bind", str(directory / "corpus"), str(mounts.CORPUS_MOUNT)]
        with self.start_worker("script", {"code": code}, extra_mounts=writable_mount, directory=directory) as worker:
            worker.wait_until_ready()
            worker.wait_for_result(STARTUP_TIMEOUT_SECONDS)

    @cached_property
    def _import_roots(self) -> list[str]:
        return mounts.get_import_roots(self.corpus) if self.corpus else []

    def _build_command(
        self, directory: Path, has_corpus: bool, extra_mounts: Sequence[str], hash_seed: int
    ) -> list[str]:
        # The corpus may have been loaded from a directory inside site-packages, which has its unfiltered files.
        hidden_paths = [Path.home().resolve(), *([Path(self.corpus.origin)] if self.corpus else [])]
        is_venv = self.interpreter.venv_library_directory is not None
        variables = _ENVIRONMENT | {"PYTHONHASHSEED": str(hash_seed)}
        return [
            *("bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL"),
            *("--hostname", "sandbox", "--size", str(MAX_TEMPORARY_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"),
            *(part for name, value in variables.items() for part in ("--setenv", name, value)),
            *mounts.build_interpreter_mounts(self.interpreter, directory / "venv", hidden_paths),
            *("--ro-bind", str(_WORKER_DIRECTORY), str(mounts.WORKER_MOUNT / _WORKER_DIRECTORY.name)),
            *(("--ro-bind", str(directory / "corpus"), str(mounts.CORPUS_MOUNT)) if has_corpus else ()),
            *(*extra_mounts, "--dev", "/dev", "--remount-ro", "/dev", "--remount-ro", "/"),
            str(mounts.VENV_MOUNT / "bin/python" if is_venv else self.interpreter.executable),
            *("-s" if self.config.python else "-S", "-c", _WORKER_COMMAND),
        ]


@contextmanager
def open_pipe() -> Iterator[tuple[int, int]]:
    reader, writer = os.pipe()
    try:
        yield reader, writer
    finally:
        os.close(reader)
        os.close(writer)
