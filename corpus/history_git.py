"""Reads commits and diffs with git, independently of the user's and the repository's configuration."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from ..core.errors import DataError
from ..core.hashing import compute_hash
from .documents import Corpus
from .git import fetch_history, is_git_url, split_url
from .gitignore import WorkTree

MAX_COMMIT_COUNT = 100_000
TIMEOUT_SECONDS = 1800
# git's built-in drivers put the enclosing function in a hunk's header.
_ATTRIBUTES = "*.py diff=python\n*.go diff=golang\n*.rs diff=rust\n*.java diff=java\n"
_LOG_FORMAT = "%x00%H%x00%ct%x00%an%n%cn%n%ae%n%ce%x00%B"


class PathChange(NamedTuple):
    status: str
    """git's letter for the change, such as A, D, M or R."""
    old_path: str
    path: str
    is_edited: bool
    """Whether the file existed before and its content changed."""


class LogEntry(NamedTuple):
    id: str
    date: datetime
    identities: list[str]
    """The names and addresses of the author and the committer."""
    message: str
    changes: list[PathChange]


@dataclass
class Hunk:
    path: str
    header: str
    """The last definition that starts before the hunk."""
    added_lines: list[str] = field(default_factory=list)
    removed_lines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Repository:
    git_directory: Path
    commit: str
    """The newest commit that is read."""
    prefix: str = ""
    """The corpus's directory within the repository, with a trailing slash."""

    @classmethod
    def find_for_corpus(cls, corpus: Corpus) -> Self | None:
        """Return the repository that tracks `corpus`, if any. For a URL, this fetches the history."""
        if is_git_url(corpus.origin) and corpus.commit:
            return cls(fetch_history(split_url(corpus.origin)[1], corpus.commit), corpus.commit)
        root = Path(corpus.origin)
        if not root.is_dir() or not (work_tree := WorkTree.find_enclosing(root)).has_repository:
            return None
        git_directory = work_tree.root / ".git"
        commit = corpus.commit or _run_git(git_directory, ["rev-parse", "--verify", "-q", "HEAD"], (0, 1)).strip()
        prefix = "" if root == work_tree.root else f"{root.relative_to(work_tree.root).as_posix()}/"
        return cls(git_directory, commit, prefix) if commit else None

    def get_cache_inputs(self) -> tuple[str, str, str]:
        """Return what determines the history. Deepening a shallow clone changes it."""
        return self.commit, self.prefix, compute_hash(self._shallow_commits, self._is_partial)

    def read_log(self) -> list[LogEntry]:
        """Return `commit` and its ancestors, each before its parents. Merges have no changes."""
        # Finding a rename with edits reads file contents, which a partial clone lacks.
        options = ["-M100%" if self._is_partial else "-M", "--raw", "--no-abbrev", "-z", "--date-order"]
        output = self._run_log([*options, f"--max-count={MAX_COMMIT_COUNT}", f"--format={_LOG_FORMAT}", self.commit])
        return list(_parse_log(output))

    def read_hunks(self, commit_ids: Sequence[str]) -> dict[str, list[Hunk]]:
        """Return the hunks of each commit. A partial clone has none."""
        if self._is_partial or not commit_ids:
            return {}
        options = ["--no-walk=unsorted", "--stdin", "-M", "--patch", "--unified=0", "--format=%x00%H"]
        return _parse_patches(self._run_log(options, "\n".join(commit_ids)))

    @cached_property
    def _common_directory(self) -> Path:
        """The directory with the objects, which linked worktrees share."""
        arguments = ["rev-parse", "--path-format=absolute", "--git-common-dir"]
        return Path(_run_git(self.git_directory, arguments).removesuffix("\n"))

    @cached_property
    def _shallow_commits(self) -> str:
        shallow_file = self._common_directory / "shallow"
        return shallow_file.read_text() if shallow_file.exists() else ""

    @cached_property
    def _is_partial(self) -> bool:
        return any(self._common_directory.glob("objects/pack/*.promisor"))

    def _run_log(self, arguments: list[str], stdin: str = "") -> str:
        """Run `git log` in an empty repository that borrows the objects, and no configuration, refs or attributes."""
        with TemporaryDirectory() as temporary_directory:
            directory, object_format = Path(temporary_directory), "sha1" if len(self.commit) == 40 else "sha256"
            _run_git(directory, ["init", "--bare", "--quiet", "--template=", f"--object-format={object_format}"])
            (directory / "objects/info/alternates").write_bytes(os.fsencode(self._common_directory / "objects"))
            (directory / "info").mkdir(exist_ok=True)
            (directory / "info/attributes").write_text(_ATTRIBUTES)
            if self._shallow_commits:
                (directory / "shallow").write_text(self._shallow_commits)
            return _run_git(directory, ["-c", "core.quotePath=false", "log", *arguments], stdin=stdin)


def _parse_log(output: str) -> Iterator[LogEntry]:
    fields, entry = iter(output.split("\0")), None
    for text in fields:
        if entry and text.lstrip("\n").startswith(":"):
            _, _, old_blob, new_blob, status = text.split()
            old_path = next(fields)
            path = next(fields) if status[0] in "RC" else old_path
            entry.changes.append(PathChange(status[0], old_path, path, status[0] in "MR" and old_blob != new_blob))
        elif text.strip():
            date = datetime.fromtimestamp(min(int(next(fields) or 0), 2**32), UTC)
            entry = LogEntry(text, date, next(fields).split("\n"), next(fields), [])
            yield entry


def _parse_patches(output: str) -> dict[str, list[Hunk]]:
    hunks_by_commit: dict[str, list[Hunk]] = {}
    hunks: list[Hunk] = []
    path, hunk = "", None
    for line in output.split("\n"):
        if line.startswith("\0"):
            hunks, hunk = hunks_by_commit.setdefault(line[1:], []), None
        elif line.startswith("diff --git "):
            path, hunk = "", None
        elif line.startswith("@@ "):
            hunks.append(hunk := Hunk(path, line.partition(" @@")[2].strip()))
        elif hunk and line.startswith(("+", "-")):
            (hunk.added_lines if line[0] == "+" else hunk.removed_lines).append(line[1:].strip())
        elif line.startswith("+++ b/"):
            path = line.removeprefix("+++ b/").removesuffix("\t")
    return hunks_by_commit


def _run_git(git_directory: Path, arguments: list[str], exit_codes: tuple[int, ...] = (0,), stdin: str = "") -> str:
    environment = {name: value for name, value in os.environ.items() if not re.match(r"GIT_|XDG_CONFIG|HOME$", name)}
    environment |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": ""}
    try:
        result = subprocess.run(
            ["git", "--no-pager", f"--git-dir={git_directory}", *arguments],
            input=stdin.encode(),
            env=environment,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise DataError(f"Cannot read the corpus's history: git did not finish in {TIMEOUT_SECONDS} s.") from error
    if result.returncode not in exit_codes:
        raise DataError(f"Cannot read the corpus's history: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout.decode(errors="replace")
