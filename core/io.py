"""Atomic writes, and readers and writers for text, JSON and JSONL files."""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from .errors import DataError, StudyError

type JsonObject = dict[str, JsonValue]

MAX_LINE_CHARS = 2**27
_RUST_OS_ERROR = re.compile(r"os error (\d+)|code: (\d+), kind:")
_TORCH_WRITE_ERROR = re.compile(r"PytorchStreamWriter failed|unexpected pos|iostream error")


def get_cache_directory() -> Path:
    """Create and return the directory for git clones and model replies, which all runs share."""
    default_directory = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "studyhall"
    cache_directory = Path(os.environ.get("STUDYHALL_CACHE", default_directory)).expanduser()
    cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return cache_directory


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Raise a failed write under `path` as an OSError with a filename.

    safetensors, tokenizers and torch each report one as another exception type.
    """
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or str(path)
        raise
    except StudyError:
        raise
    except Exception as error:
        if match := _RUST_OS_ERROR.search(str(error)):
            error_number = int(match[1] or match[2])
        elif os.strerror(errno.ENOSPC) in str(error) or _TORCH_WRITE_ERROR.search(str(error)):
            # torch.save omits the error number.
            error_number = errno.ENOSPC
        else:
            raise
        raise OSError(error_number, os.strerror(error_number), str(path)) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a new directory, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        with convert_write_errors(path):
            yield temporary_path
        temporary_path.replace(path)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, default=to_jsonable_python) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error


def read_json_as[Value](path: Path, value_type: type[Value]) -> Value:
    """Read `path` as `value_type`, which is any type that pydantic validates. Raise DataError on a mismatch."""
    return _validate_value(read_json(path), TypeAdapter(value_type), str(path))


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, default=to_jsonable_python) + "\n" for row in rows)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_numbered_jsonl(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the 1-based line number and the object of each non-blank line of a JSONL file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise DataError(f"{path}, line {line_number} has over {MAX_LINE_CHARS:,} characters.")
                if line.strip():
                    yield line_number, _parse_json_object(line, f"{path}, line {line_number}")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_jsonl(path: Path) -> Iterator[dict[str, Any]]:
    return (row for _, row in read_numbered_jsonl(path))


def read_jsonl_as[Row](path: Path, row_type: type[Row]) -> Iterator[Row]:
    """Yield each row of `path` as `row_type`. Raise DataError with the line number on a mismatch."""
    adapter = TypeAdapter(row_type)
    for line_number, row in read_numbered_jsonl(path):
        yield _validate_value(row, adapter, f"{path}, line {line_number}")


def _validate_value[Value](value: JsonValue, adapter: TypeAdapter[Value], error_location: str) -> Value:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        field = ".".join(map(str, details["loc"])) or "the top-level value"
        # Not chained: pydantic's message includes the value, which may be a secret.
        raise DataError(f"{error_location}: {field} is invalid: {details['msg']}.") from None


def _parse_json_object(line: str, error_location: str) -> JsonObject:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{error_location}: cut off or invalid JSON ({error.msg}). Write one object per line."
        ) from error
    except (RecursionError, ValueError) as error:
        raise DataError(f"{error_location}: the JSON is nested too deeply, or a number is too long.") from error
    if not isinstance(row, dict):
        raise DataError(f"{error_location}: expected one JSON object on each line.")
    return row
