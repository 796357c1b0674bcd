"""Applies the resource limits and runs one request, which is read as JSON from the descriptor in `sys.argv[1]`."""

from __future__ import annotations

import importlib.machinery
import json
import os
import resource
import sys
from collections.abc import Sequence
from functools import partial
from types import ModuleType

from .script import run_and_exit, run_script


class InstalledSubmoduleFinder:
    """Finds a submodule that the corpus lacks, such as a compiled extension, in the installed copy of its package."""

    def __init__(self, site_directories: Sequence[str]) -> None:
        self._site_directories = site_directories

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        directories = [os.path.join(directory, *name.split(".")[:-1]) for directory in self._site_directories]
        return importlib.machinery.PathFinder.find_spec(name, directories) if path else None


def main() -> None:
    with open(int(sys.argv[1]), encoding="utf-8") as request_file:
        request = json.load(request_file)
    for name, limit in request["limits"].items():
        hard_limit = resource.getrlimit(getattr(resource, name))[1]
        limit = limit if hard_limit == resource.RLIM_INFINITY else min(limit, hard_limit)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    _add_import_roots(request["import_roots"])
    role, arguments = request["role"], request["arguments"]
    if role == "script":
        function = partial(run_script, **arguments)
    elif role == "batch":
        from .batch import preload_modules, run_batch

        preload_modules(arguments.pop("preloaded_modules"))
        function = partial(run_batch, **arguments)
    else:
        reader, writer = map(os.fdopen, arguments.pop("descriptors"), ("rb", "wb"))
        if role == "solution":
            from .solution_process import SolutionServer

            function = SolutionServer(reader, writer).serve_requests
        else:
            from .assertion_process import run_tests

            function = partial(run_tests, reader, writer, **arguments)
    # A failure before this write is the sandbox's, and a later one is the code's.
    os.write(request["ready_descriptor"], b"1")
    os.close(request["ready_descriptor"])
    run_and_exit(function)


def _add_import_roots(import_roots: list[str]) -> None:
    """Make the corpus shadow the installed packages, but not the standard library."""
    if import_roots:
        site_directories = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
        index = sys.path.index(site_directories[0]) if site_directories else len(sys.path)
        sys.path[index:index] = import_roots
        sys.meta_path.append(InstalledSubmoduleFinder(site_directories))
