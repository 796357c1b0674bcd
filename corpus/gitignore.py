"""Finds ignored paths with `git check-ignore`. No program named in a repository's configuration is run."""

import os
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from ..core.errors import DataError

TIMEOUT_SECONDS = 300
# Reading the index can start a file-system monitor or a hook and, in a partial clone, a fetch.
_SAFE_OPTIONS = ("--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_SAFE_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_INHERITED_GIT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
"""Other GIT_ variables, such as the GIT_INDEX_FILE of a calling hook, would select another repository."""


class WorkTree:
    """A directory under one set of ignore rules. Without a repository, only its .gitignore files apply."""

    def __init__(self, root: Path, *, has_repository: bool) -> None:
        self.root, self.has_repository = root, has_repository
        self._has_rules = has_repository

    @classmethod
    def open_repository(cls, directory: Path) -> "WorkTree | None":
        """Return the work tree if `directory` is the root of a repository, linked worktree or submodule."""
        git_path = directory / ".git"
        if not os.path.exists(git_path):
            return None
        result = _run_git(directory, ["rev-parse", "--resolve-git-dir", str(git_path)], exit_codes=(0, 128))
        return cls(directory, has_repository=True) if result.returncode == 0 else None

    @classmethod
    def find_enclosing(cls, directory: Path) -> "WorkTree":
        """Return the work tree whose rules apply to `directory`. A repository that ignores `directory` is not used."""
        work_tree = next(filter(None, map(cls.open_repository, (directory, *directory.parents))), None)
        if work_tree and (work_tree.root == directory or not work_tree.find_ignored([directory])):
            return work_tree
        return cls(directory, has_repository=False)

    def find_ignored(self, paths: Sequence[Path]) -> set[Path]:
        """Return the ignored `paths`. A tracked file, or a directory that contains one, is never ignored.

        Call this top down: without a repository, git is not run until `paths` has included a .gitignore.
        """
        self._has_rules = self._has_rules or any(path.name == ".gitignore" for path in paths)
        if not self._has_rules:
            return set()
        relative_paths = {path.relative_to(self.root).as_posix(): path for path in paths}
        # "./" disables pathspec magic. Without --no-index, git would scan the whole index for each path.
        stdin = b"".join(os.fsencode(f"./{name}\0") for name in relative_paths if name not in self._tracked_paths)
        output = self._run_command(["check-ignore", "--no-index", "-z", "--stdin"], stdin) if stdin else []
        return {relative_paths[name.removeprefix("./")] for name in output}

    @cached_property
    def _tracked_paths(self) -> set[str]:
        """The tracked files and submodules, and their parent directories."""
        names = self._run_command(["ls-files", "-z", "--cached"]) if self.has_repository else []
        directories = {PurePosixPath(directory) for directory in {name.rpartition("/")[0] for name in names}}
        return {*names, *(str(path) for directory in directories for path in (directory, *directory.parents))}

    def _run_command(self, arguments: list[str], stdin: bytes = b"") -> list[str]:
        """Return the NUL-separated output of a git command."""
        with TemporaryDirectory() as empty_repository:
            options = [f"--git-dir={self.root / '.git'}"]
            if not self.has_repository:
                _run_git(self.root, ["init", "--bare", "--quiet", "--template=", empty_repository])
                options = [f"--git-dir={empty_repository}", "-c", f"core.excludesFile={os.devnull}"]
            # check-ignore exits with 1 if no path is ignored.
            result = _run_git(self.root, [*options, f"--work-tree={self.root}", *arguments], stdin, exit_codes=(0, 1))
        return os.fsdecode(result.stdout).split("\0")[:-1]


def _run_git(
    directory: Path, arguments: list[str], stdin: bytes = b"", exit_codes: tuple[int, ...] = (0,)
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `directory`, and raise DataError unless it exits with one of `exit_codes`."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name in _INHERITED_GIT_VARIABLES
    }
    error_prefix = f"Cannot determine which files of {directory} git ignores"
    try:
        result = subprocess.run(
            ["git", *_SAFE_OPTIONS, *arguments],
            input=stdin,
            cwd=directory,
            env=environment | _SAFE_ENVIRONMENT,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except FileNotFoundError as error:
        raise DataError(f"{error_prefix}: git is not on PATH. Install git.") from error
    except subprocess.TimeoutExpired as error:
        raise DataError(f"{error_prefix}: git did not finish in {TIMEOUT_SECONDS} s.") from error
    if result.returncode not in exit_codes:
        raise DataError(f"{error_prefix}: {result.stderr.decode(errors='replace').strip()}")
    return result
