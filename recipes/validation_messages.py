"""Turns pydantic's validation errors into messages that name the key, its value and what is expected."""

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from typing import get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from .base import BaseConfig
from .data import DatasetsConfig, UserDatasetConfig
from .schema import Recipe

REDACTED_VALUE = "<not shown, as it may be a secret>"
MAX_DISPLAYED_CHARS = 80
_SECRET_FIELDS = {"api_key_env", "url", "extra_body"}
# A long alphanumeric run, a UUID, user information, a query, a key prefix, or a credential label.
_POSSIBLE_SECRET = re.compile(
    r"[a-z0-9+]{16}|[a-z0-9]{8}(-[a-z0-9]{4}){3}|\S@|\?\S*=|\b(sk|pk|hf|gh[a-z]|glpat|xox[a-z])[-_]"
    r"|bearer|passw|secret|key\W*[=:]|token\W*[=:]|(?=[\w-]*\d[a-z])[\w-]{20}",
    re.IGNORECASE,
)
_EXPECTED_BY_ERROR_TYPE = {
    "list_type": "expected a list, such as [a,b]",
    "string_type": "expected text; put quotes around a value that YAML reads as a number or a boolean",
    "dict_type": "expected a mapping, such as {name: value}",
    "too_short": "expected at least one item",
    "int_parsing": "expected an integer",
    "int_from_float": "expected an integer",
    "float_parsing": "expected a number, such as 0.25 or 1e-4",
    "bool_parsing": "expected true or false",
}
_EXPECTED_BY_PATTERN_FIELD = {
    "budgets": "expected direct, kN or kN-forced with a positive integer N, such as k5 or k20-forced",
    "api_key_env": "expected the name of the environment variable that contains the key, such as OPENAI_API_KEY",
}


def format_value(value: object) -> str:
    """Return `value` as JSON for an error message, or a placeholder if it may contain a credential."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    if not isinstance(value, int | float) and _POSSIBLE_SECRET.search(text[: 4 * MAX_DISPLAYED_CHARS]):
        return REDACTED_VALUE
    return text if len(text) <= MAX_DISPLAYED_CHARS else f"{text[:MAX_DISPLAYED_CHARS]}..."


def iter_recipe_keys(section: type[BaseConfig] = Recipe, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every dotted key that takes a value, with its field."""
    for name, field in section.model_fields.items():
        if get_origin(field.annotation) is not dict and (nested_section := _get_nested_section(field)):
            yield from iter_recipe_keys(nested_section, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def explain_validation_error(error: ErrorDetails) -> str:
    """Return the message for one item of `ValidationError.errors()`."""
    location, error_type, value = error["loc"], error["type"], error["input"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).removeprefix(".")
    if error_type == "extra_forbidden":
        return _explain_unknown_key(location, value)
    if error_type == "missing":
        subkeys = f" Its keys are: {', '.join(names)}." if (names := _list_section_keys(location)) else ""
        return f"{key} is required once any key of {key.rpartition('.')[0]} is set.{subkeys}"
    problem = error["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    problem = _EXPECTED_BY_ERROR_TYPE.get(error_type, re.sub(r"^expected (?=less|greater)", "must be ", problem))
    if value is None and error_type == "string_type":
        problem = "expected text, but the value is empty"
    elif error_type == "model_type":
        problem = f"expected a section with the keys {', '.join(_list_section_keys(location))}"
    elif error_type == "string_pattern_mismatch":
        problem = next((text for name, text in _EXPECTED_BY_PATTERN_FIELD.items() if name in location), problem)
    if error_type == "value_error" and isinstance(value, dict):
        # The error is about a whole section, and its message names the values.
        return f"{key}: {problem}." if key else f"{problem}."
    return f"{key}={REDACTED_VALUE if _SECRET_FIELDS.intersection(location) else format_value(value)}: {problem}."


def _explain_unknown_key(location: Sequence[int | str], value: object) -> str:
    *section, name = map(str, location)
    subkeys = []
    while isinstance(value, dict) and value:
        subkey, value = next(iter(value.items()))
        subkeys.append(str(subkey))
    key = ".".join([*section, name, *subkeys])
    valid_names = _list_section_keys(section)
    suggestions = [
        ".".join([*section, match, *subkeys]) for match in difflib.get_close_matches(name.lower(), valid_names, 1, 0.7)
    ]
    # A valid name in the wrong section, or a dotted key written as one YAML key.
    all_keys = [valid_key for valid_key, _ in iter_recipe_keys()]
    same_name_keys = [valid_key for valid_key in all_keys if valid_key.split(".")[-1] == key.split(".")[-1]]
    same_section_keys = [valid_key for valid_key in same_name_keys if valid_key.startswith(f"{key.split('.')[0]}.")]
    if key in all_keys:
        hint = f"In a file, nest it: {' '.join(f'{part}:' for part in key.split('.'))} on indented lines."
    elif suggestions := suggestions or same_section_keys or same_name_keys:
        hint = f"Did you mean {' or '.join(map(repr, suggestions))}?"
    else:
        hint = f"The keys of {'.'.join(section) or 'a recipe'} are: {', '.join(valid_names)}."
    if section[-1:] == ["mix"]:
        hint += " Any other name must be set in `datasets`, or registered by one of `plugins`."
    return f"Unknown key {REDACTED_VALUE if _POSSIBLE_SECRET.search(name) and len(name) > 16 else repr(key)}. {hint}"


def _list_section_keys(location: Sequence[int | str]) -> list[str]:
    """Return the field names of the section at `location`, or an empty list if it is not a section."""
    section, parts = Recipe, iter(location)
    for part in parts:
        field = section.model_fields.get(str(part))
        if field is None and section is DatasetsConfig:
            section = UserDatasetConfig
            continue
        if field is None or (section := _get_nested_section(field)) is None:
            return []
        if get_origin(field.annotation) is dict:
            next(parts, None)  # The user's name for an entry, as in eval.hosted.NAME.
    return list(section.model_fields)


def _get_nested_section(field: FieldInfo) -> type[BaseConfig] | None:
    candidates = (field.annotation, *get_args(field.annotation))
    return next((type_ for type_ in candidates if isinstance(type_, type) and issubclass(type_, BaseConfig)), None)
