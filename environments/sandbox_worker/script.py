"""Executes source text as `__main__`, and reports its exceptions as the interpreter would."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


def create_main_namespace() -> dict[str, object]:
    sys.modules["__main__"] = types.ModuleType("__main__")
    return vars(sys.modules["__main__"])


def execute_code(code: str, file_name: str, namespace: dict[str, object]) -> None:
    linecache.cache[file_name] = (len(code), None, code.splitlines(keepends=True), file_name)
    exec(compile(code, file_name, "exec", dont_inherit=True), namespace)


def run_script(code: str) -> None:
    sys.argv = ["<script>"]
    execute_code(code, "<script>", create_main_namespace())


def run_and_exit(function: Callable[[], object]) -> NoReturn:
    """Call `function` and end the process with its exit code, without waiting for threads or exit handlers."""
    exit_code = 1
    try:
        function()
        exit_code = 0
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            exit_code = (request.code or 0) % 256
        else:
            print(request.code, file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(exit_code)
