"""Checks out a git URL at one commit into the cache, and fetches its history on request."""

import os
import re
import subprocess
from functools import partial
from pathlib import Path

from filelock import FileLock

from ..core.console import log_info
from ..core.errors import DataError
from ..core.hashing import compute_hash
from ..core.io import get_cache_directory, write_atomically
from ..core.urls import strip_url_credentials

_URL = re.compile(r"(?P<host>(?:https?|ssh|git|file)://[^/]*|[\w.-]+@[\w.-]+:)(?P<path>[^@]+)(?:@(?P<rev>.+))?")
# A URL may contain a token, so it is not written to the repository's config or FETCH_HEAD.
_FETCH_ARGUMENTS = ("fetch", "-q", "--force", "--no-write-fetch-head")
_FULL_DEPTH = "--depth=2147483647"
_BRANCHES_REFSPEC = "refs/heads/*:refs/heads/*"
_FETCH_URLS: dict[str, str] = {}
"""The URL with credentials of each checkout in this process, for `fetch_history`. A `Corpus` never stores it."""


def is_git_url(source: str) -> bool:
    return _URL.fullmatch(source) is not None and not Path(source).exists()


def split_url(source: str) -> tuple[str, str, str | None]:
    """Return the URL to fetch, that URL without credentials, and the revision."""
    public_source = strip_url_credentials(source)
    match = _URL.fullmatch(public_source)
    revision = match["rev"] if match else None
    suffix = f"@{revision}" if revision else ""
    return source.removesuffix(suffix), public_source.removesuffix(suffix), revision


def get_commit(directory: Path) -> str | None:
    """Return the HEAD commit if `directory` is the root of a checkout, else None."""
    if not (directory / ".git").exists():
        return None
    return _run_git(directory, "rev-parse", "--verify", "-q", "HEAD").stdout.strip() or None


def checkout_repository(url: str, public_url: str, revision: str | None) -> tuple[Path, str]:
    """Return the directory with the files of `revision` (by default the remote's HEAD), and its commit."""
    cache_directory = get_cache_directory() / "git" / compute_hash(public_url)
    bare_repository = cache_directory / "store"
    bare_repository.mkdir(parents=True, exist_ok=True)
    _FETCH_URLS[public_url] = url
    run_checked_git = partial(_run_checked_git, bare_repository, url, public_url, revision)
    if revision and (cache_directory / revision).is_dir() and re.fullmatch(r"[0-9a-f]{40}", revision):
        return cache_directory / revision, revision
    with FileLock(cache_directory / "lock"):
        run_checked_git("init", "--bare", "-q")
        target_ref = "refs/wanted"
        refspec = f"{revision or 'HEAD'}:{target_ref}"
        if _run_git(bare_repository, *_FETCH_ARGUMENTS, "--depth=1", "--", url, refspec).returncode:
            # Servers can't resolve an abbreviated hash, so fetch the full history.
            run_checked_git(*_FETCH_ARGUMENTS, _FULL_DEPTH, "--", url, _BRANCHES_REFSPEC)
            target_ref = revision or target_ref
        commit = run_checked_git("rev-parse", "--verify", "-q", "--end-of-options", f"{target_ref}^{{commit}}")
        if not (cache_directory / commit).is_dir():
            with write_atomically(cache_directory / commit) as temporary_path:
                temporary_path.mkdir()
                run_checked_git(f"--work-tree={temporary_path}", "checkout", "-q", "-f", commit, "--", ".")
    return cache_directory / commit, commit


def fetch_history(public_url: str, commit: str) -> Path:
    """Return a bare repository with `commit` and all its ancestors."""
    cache_directory = get_cache_directory() / "git" / compute_hash(public_url)
    # Not the store of checkouts, whose next shallow fetch could truncate this history.
    bare_repository, target_ref = cache_directory / "history", f"refs/history/{commit}"
    bare_repository.mkdir(parents=True, exist_ok=True)
    url = _FETCH_URLS.get(public_url, public_url)
    run_checked_git = partial(_run_checked_git, bare_repository, url, public_url, commit)
    with FileLock(cache_directory / "lock"):
        run_checked_git("init", "--bare", "-q")
        if _run_git(bare_repository, "rev-parse", "--verify", "-q", target_ref).returncode:
            log_info(f"Fetching the history of {public_url}.")
            if _run_git(bare_repository, *_FETCH_ARGUMENTS, _FULL_DEPTH, "--", url, commit).returncode:
                # Some servers send only the commits that a ref names.
                run_checked_git(*_FETCH_ARGUMENTS, "--tags", _FULL_DEPTH, "--", url, _BRANCHES_REFSPEC)
            run_checked_git("update-ref", target_ref, commit)
    return bare_repository


def _run_checked_git(directory: Path, url: str, public_url: str, revision: str | None, *arguments: str) -> str:
    """Return the output of a git command, or raise a DataError that has none of the credentials in `url`."""
    result = _run_git(directory, *arguments)
    if result.returncode:
        reason = result.stderr.strip().replace(url, public_url) or "there is no such commit"
        # git and ssh also print parts of `url`, such as the user info with the host.
        for part in re.findall(r"[^:/@?&=#]{4,}", url):
            reason = reason if part in public_url else reason.replace(part, "***")
        raise DataError(f"Cannot fetch {public_url} at {revision or 'HEAD'}: {reason}")
    return result.stdout.strip()


def _run_git(directory: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    return subprocess.run(["git", *arguments], cwd=directory, env=environment, capture_output=True, text=True)
