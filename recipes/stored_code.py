"""Keeps a run directory, which may come from anyone, from choosing a module to import or an interpreter to start."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..core.run_directory import MARKER_FILE_NAME
from .errors import RecipeError

_UNSET_VALUES = {"plugins": "[]", "sandbox.python": "null"}
"""The keys that name code, and the override that unsets each."""
_RUN_ENTRY_NAMES = (MARKER_FILE_NAME, "manifest.json", "adapter", "adapter_config.json")


@dataclass(frozen=True)
class _StoredValue:
    """Replaces a value while layers are merged, so that it remains only if no later layer overrides it."""

    value: JsonValue
    path: Path


def is_stored_recipe(path: Path) -> bool:
    """Return whether `path` is the config.yaml of a run directory or an adapter, even in a copy without the marker."""
    has_run_entry = any((path.parent / name).exists() for name in _RUN_ENTRY_NAMES)
    return path.name == "config.yaml" and path.is_file() and has_run_entry


def mark_stored_code(config: dict[str, Any], path: Path) -> None:
    """Mark the values of `config` that name code as read from the stored recipe `path`."""
    for _, section, name in _iter_code_fields(config):
        if section[name] and not isinstance(section[name], _StoredValue):
            section[name] = _StoredValue(section[name], path)


def resolve_stored_code(config: dict[str, Any], omit_code: bool) -> None:
    """Remove the marked values of `config` if `omit_code` is set. Otherwise raise RecipeError if there is one."""
    problems = []
    for key, section, name in _iter_code_fields(config):
        if isinstance(stored := section[name], _StoredValue):
            del section[name]
            override = shlex.quote(f"{key}={json.dumps(stored.value, default=str)}")
            problems.append(
                f"{stored.path} sets {key}, and a run directory is never trusted to run code. To allow it, add "
                f"{override} to the command. To go without it, add {shlex.quote(f'{key}={_UNSET_VALUES[key]}')}."
            )
    if problems and not omit_code:
        raise RecipeError("\n".join(problems))


def _iter_code_fields(config: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield the dotted key, the section and the field name of each key of `config` that names code."""
    for key in _UNSET_VALUES:
        section_name, _, name = key.rpartition(".")
        section = config.get(section_name) if section_name else config
        if isinstance(section, dict) and name in section:
            yield key, section, name
