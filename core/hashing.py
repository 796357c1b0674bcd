"""Content hashes of large files, cached on disk so that each version of a file is read once."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_jsonable_python

from .io import get_cache_directory, write_text

MIN_CACHED_BYTES = 2**24
# Timestamps are coarse, so a second write soon after the first can leave them unchanged.
MIN_CACHED_AGE_SECONDS = 2


def compute_cached_file_hash(path: Path) -> str:
    """Return `compute_file_hash(path)`, cached by resolved path, size, modification time and status change time.

    The status change time detects a replacement that preserves the modification time, as `cp -p` does.
    """
    status = path.stat()
    if status.st_size < MIN_CACHED_BYTES:
        return compute_file_hash(path)
    key = compute_hash(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with suppress(OSError):
        if cached_hash := (get_cache_directory() / "file-hashes" / key).read_text():
            return cached_hash
    is_cacheable = abs(time.time() - status.st_ctime) >= MIN_CACHED_AGE_SECONDS
    file_hash = compute_file_hash(path)
    if is_cacheable:
        with suppress(OSError):
            write_text(get_cache_directory() / "file-hashes" / key, file_hash)
    return file_hash


def compute_hash(*parts: object) -> str:
    """Return a stable hash of `parts`, which may be JSON-like values, dataclasses and pydantic models."""
    text = json.dumps(parts, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    return int(compute_hash(*parts), 16) % 2**31


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
