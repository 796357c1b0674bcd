"""Functions whose source is copied into generated tests. They run in the sandbox, where objects may be proxies."""

import itertools
import json
import re
from typing import Any

CONVERTER_PATTERN = r"(?!from)([a-z]+_)?numpy|to_?list"
"""The methods by which array libraries export their data."""
HEADER = f"from __future__ import annotations\nimport itertools, json, re\nCONVERTER_PATTERN = {CONVERTER_PATTERN!r}"


def convert_to_data(value: Any, depth: int = 0) -> Any:
    """Return `value` as a literal that ignores the type of a sequence, the order of a set and rounding errors."""
    if value is None or type(value) in (bool, int, str, bytes):
        return value
    if type(value) is float:
        return float(f"{value:.6g}") + 0.0 if abs(value) < float("inf") else repr(value)
    if depth > 8:
        raise ValueError("The value is nested too deeply.")
    if type(value) in (set, frozenset):
        return {"set": sorted((convert_to_data(item, depth + 1) for item in value), key=repr)}
    if type(value) not in (list, tuple):
        names = dir(value)
        for name in names:
            if re.fullmatch(CONVERTER_PATTERN, name) and (converted := getattr(value, name)()) is not None:
                return {name: convert_to_data(converted, depth + 1)}
        if "keys" in names:
            return {"items": sorted((convert_to_data([key, value[key]], depth + 1) for key in value), key=repr)}
        if "__next__" not in names and type(value) is not range:
            if re.search(r" at 0x|^<function|^<class", str(value)):
                raise ValueError("The value has no text that identifies its content.")
            if "__len__" not in names or "__iter__" not in names or "encode" in names:
                return {"text": str(value)}
            return {"text": str(value), "items": convert_to_data(iter(value), depth + 1)}
    return [convert_to_data(item, depth + 1) for item in itertools.islice(value, 100)]


def record_call(function: Any, modules: dict[str, Any], /, *args: Any, **kwargs: Any) -> str:
    """Call `function`, and return a JSON line with its result and the annotations that `modules` can express."""

    def get_annotation(value: Any) -> str:
        if type(value) in (bool, int, float, str, bytes, list, tuple, set, dict):
            return type(value).__name__
        if "__next__" in dir(value):
            return ""
        name = (value.__getattr__("__class__") if type(value).__name__ == "LibraryProxy" else type(value)).__name__
        aliases = [alias for alias, module in modules.items() if name in dir(module)]
        return f"{aliases[0]}.{name}" if aliases else ""

    annotations = [get_annotation(value) for value in args]
    result = function(*args, **kwargs)
    annotations.append(get_annotation(result))
    is_iterator = "__next__" in dir(result)
    return json.dumps([repr(convert_to_data(result)), annotations, is_iterator])
