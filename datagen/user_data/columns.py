"""Renames a row's columns to the canonical names, through the user's mapping and the names of common formats."""

from collections.abc import Mapping

from pydantic import JsonValue

from ...core.errors import DataError
from ...core.io import JsonObject
from ...recipes.data import ColumnName
from .readers import normalize_column_name

COLUMN_ALIASES: dict[ColumnName, tuple[str, ...]] = {
    "text": (),
    "path": (),
    "messages": ("conversations", "conversation"),
    "tools": ("functions",),
    "system": ("system_prompt",),
    "history": (),
    "prompt": ("instruction", "question"),
    "input": ("context",),
    "completion": ("output", "response", "answer"),
    "kind": (),
}


def list_column_names(mapping: Mapping[ColumnName, str]) -> set[str]:
    aliases = (alias for aliases in COLUMN_ALIASES.values() for alias in aliases)
    return {*COLUMN_ALIASES, *aliases, *map(normalize_column_name, mapping.values())}


def normalize_row(row: JsonObject) -> JsonObject:
    """Return `row` with lowercase column names and LF line endings, and without nulls and blank cells."""
    return {
        normalize_column_name(name): normalize_value(value)
        for name, value in row.items()
        if value is not None and not (isinstance(value, str) and not value.strip())
    }


def normalize_value(value: JsonValue) -> JsonValue:
    """Convert CRLF to LF, and remove null fields, which Parquet adds for each key that only other rows have."""
    if isinstance(value, dict):
        return {key: normalize_value(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(normalize_value, value))
    return value.replace("\r\n", "\n") if isinstance(value, str) else value


def select_columns(row: JsonObject, mapping: Mapping[ColumnName, str]) -> JsonObject:
    """Return the fields of the normalized `row` by canonical name. `mapping` overrides the aliases."""
    mapped_names = {name: normalize_column_name(column) for name, column in mapping.items()}
    ignored_names: set[ColumnName] = set()
    if "text" in mapping:
        ignored_names = COLUMN_ALIASES.keys() - {"path"}
    elif "prompt" in mapping:
        ignored_names = {"messages", "text"}
    fields: JsonObject = {}
    for name, aliases in COLUMN_ALIASES.items():
        if name in mapped_names:
            columns = [mapped_names[name]]
        else:
            columns = [] if name in ignored_names else [c for c in (name, *aliases) if c not in mapped_names.values()]
        if column := next((column for column in columns if column in row), None):
            fields[name] = row[column]
    for name in ("text", "messages", "prompt"):
        if name in mapped_names and name not in fields:
            raise DataError(f"the column `{mapped_names[name]}` is missing or empty. The row has: {', '.join(row)}.")
    return fields
