"""A key-value cache in an append-only JSONL file."""

import json
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python


class JsonlCache:
    """Writes each entry to disk immediately. A killed process loses at most the line that it was writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        if path.exists():
            with path.open("rb") as file:
                for line in file:
                    try:
                        key, value = json.loads(line)
                    except ValueError:
                        continue
                    self.entries.setdefault(key, value)

    def write_entry(self, key: str, value: object) -> None:
        line = json.dumps([key, value], default=to_jsonable_python)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            # The leading newline terminates any partial line from a killed writer.
            file.write("\n" + line)
        self.entries[key] = json.loads(line)[1]
