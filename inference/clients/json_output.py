"""Finds JSON in a model's reply. Servers may ignore a requested format, so the reply may contain any text."""

import json
import re
from itertools import islice
from typing import Any

MAX_PARSE_ATTEMPTS = 2000
_DECODER = json.JSONDecoder(strict=False)


def find_json_objects(text: str, key: str) -> list[dict[str, Any]]:
    """Return each complete object in `text` that has `key`, even if fenced, nested or followed by a truncated one."""
    objects, previous_end = [], 0
    for opening in islice(re.finditer(r'\{\s*"', text), MAX_PARSE_ATTEMPTS):
        if opening.start() < previous_end:
            continue
        try:
            value, object_end = _DECODER.raw_decode(text, opening.start())
            # An escaped lone surrogate is valid JSON, but can't be stored as text.
            json.dumps(value, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            continue
        if key in value:
            objects.append(value)
            previous_end = object_end
    return objects


def has_closed_json(text: str) -> bool:
    """Return whether `text` has a JSON object or array, and closes every bracket that it opens from there on."""
    start = re.search(r'(\[\s*)?\{\s*"|\[\s*\]', text)
    if start is None:
        return False
    structure = re.sub(r'"(?:[^"\\]|\\.)*+"?', "", text[start.start() :], flags=re.DOTALL)
    return structure.count("{") <= structure.count("}") and structure.count("[") <= structure.count("]")
