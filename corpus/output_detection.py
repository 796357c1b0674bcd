"""Detects studyhall's output by its content, wherever it was written, copied or committed."""

import json
import os
import re
from pathlib import Path

_STAGE_NAME = re.compile(r"[\w+.-]+-[0-9a-f]{16}(\.partial)?")
_STAGE_ENTRIES = (
    "summary.json", "rows.jsonl", "card.json", "exam.jsonl", "names.json", "trial.json", "figures.json",
    "adapter", "checkpoints",
)  # fmt: skip
_EPISODE_CACHE_NAME = re.compile(r"(episodes|endurance)-[0-9a-f]{16}\.jsonl")
_MAX_MANIFEST_BYTES = 2**20
_ROW_SIGNATURES = (
    {"question", "answer", "kind", "symbol", "source", "accepted", "match"},  # A Task.
    {"messages", "tool_names", "teacher_sees"},  # A Conversation.
    {"arm", "budget", "rollout", "episode"},  # A graded episode.
)


def is_output_directory(directory: Path) -> bool:
    """Return whether `directory` is a run directory or one stage's output, finished or not."""
    if os.path.exists(directory / ".studyhall") or _is_run_manifest(directory / "manifest.json"):
        return True
    if not _STAGE_NAME.fullmatch(directory.name):
        return False
    lock_path = directory.with_name(f".{directory.name.removesuffix('.partial')}.lock")
    return os.path.exists(lock_path) or any(os.path.exists(directory / name) for name in _STAGE_ENTRIES)


def is_output_file(path: str, text: str) -> bool:
    """Return whether a file is a stage's output, is an episode cache, or starts with a row that studyhall wrote."""
    *_, directory_name, name = f"/{path}".split("/")
    if _EPISODE_CACHE_NAME.fullmatch(name) or (name in _STAGE_ENTRIES and _STAGE_NAME.fullmatch(directory_name)):
        return True
    return text.startswith("{") and _is_output_row(_parse_json(text.partition("\n")[0]))


def _is_output_row(row: object) -> bool:
    return isinstance(row, dict) and any(signature <= row.keys() for signature in _ROW_SIGNATURES)


def _is_run_manifest(path: Path) -> bool:
    try:
        if not path.is_file() or path.stat().st_size > _MAX_MANIFEST_BYTES:
            return False
        manifest = _parse_json(path.read_bytes())
    except OSError:
        return False
    libraries = manifest.get("libraries") if isinstance(manifest, dict) else None
    return isinstance(libraries, dict) and "studyhall" in libraries


def _parse_json(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
