"""The cache of stage outputs. Every key includes the version of the code that generates that kind of output."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from filelock import FileLock

from .console import is_main_process, log_info
from .hashing import compute_hash

StageKind = Literal["data", "training", "notes", "questions", "episodes"]

# Increment a version in the commit that changes the output of that kind for the same inputs.
# Version 1 had no entry in its keys. Cached teacher and judge replies depend on their request only.
GENERATOR_VERSIONS: dict[StageKind, int] = {"data": 3, "training": 2, "notes": 2, "questions": 3, "episodes": 2}


class StageCache:
    """Stores each stage's output in a directory named by a hash of its inputs. Several runs may share `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def get_stage_path(self, name: str, inputs: object, *, kind: StageKind = "data") -> Path:
        return self.root / f"{name}-{compute_hash(GENERATOR_VERSIONS[kind], inputs)}"

    def run_stage(
        self,
        name: str,
        inputs: object,
        build: Callable[[Path], None],
        *,
        kind: StageKind = "data",
        all_ranks: bool = False,
    ) -> Path:
        """Return the stage's output directory, and call `build` first if it doesn't exist.

        `kind` selects the generator version in the key.
        `build` receives a partial directory that retains the files of any interrupted attempt.
        Only the main process calls it, unless `all_ranks` is set.
        """
        output_directory = self.get_stage_path(name, inputs, kind=kind)
        partial_directory = output_directory.with_name(output_directory.name + ".partial")
        if output_directory.exists():
            log_info(f"{name}: already done")
        elif is_main_process():
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / f".{output_directory.name}.lock"):
                if not output_directory.exists():
                    partial_directory.mkdir(exist_ok=True)
                    build(partial_directory)
                    partial_directory.rename(output_directory)
        elif all_ranks:
            build(partial_directory)
        # Other ranks poll the file system, because a barrier would time out during a long stage.
        while not output_directory.exists():
            time.sleep(0.2)
        return output_directory
