"""Reads the rows of a JSONL, JSON, CSV, Parquet or text file, or of a hub data set, each with its location."""

import csv
import glob
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...core.datasets import load_dataset
from ...core.errors import DataError
from ...core.hashing import compute_hash
from ...core.io import MAX_LINE_CHARS, JsonObject, get_cache_directory, read_jsonl, write_jsonl
from ...recipes.data import UserDatasetConfig

type LocatedRows = Iterator[tuple[str, JsonObject]]

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
TEXT_SUFFIXES = (".txt", ".md", ".rst")
SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, ".parquet", *TEXT_SUFFIXES)
MAX_HEADER_ROW_COUNT = 10
_HUB_ID = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\S+))?")
_JSON_SEPARATOR = re.compile(r"[\s,\ufeff]*")


def normalize_column_name(name: str) -> str:
    return name.strip().lower()


def is_text_file(config: UserDatasetConfig) -> bool:
    return Path(config.path).suffix.lower() in TEXT_SUFFIXES


def fetch_data_file(config: UserDatasetConfig) -> Path:
    """Return the local file of `config`. A hub data set is downloaded once, to a JSONL file in the cache."""
    path = Path(config.path).expanduser()
    if path.exists():
        if not path.is_file() or path.suffix.lower() not in SUFFIXES:
            raise DataError(f"The dataset {config.path} must be a file whose name ends in {', '.join(SUFFIXES)}.")
        return path
    hub_id = _HUB_ID.fullmatch(config.path)
    if not hub_id or path.suffix.lower() in SUFFIXES:
        raise DataError(f"The dataset {config.path} does not exist.")
    key = compute_hash(config.path, config.subset, config.split, config.limit)
    cache_path = get_cache_directory() / "datasets" / f"{key}.jsonl"
    if not cache_path.exists():
        options = {"name": config.subset, "split": config.split, "revision": hub_id["revision"]}
        write_jsonl(cache_path, islice(_stream_rows(config.path, hub_id["name"], **options), config.limit))
    return cache_path


def read_rows(config: UserDatasetConfig, column_names: Collection[str]) -> LocatedRows:
    """Return the location and the fields of each row. The header of a table has at least one of `column_names`."""
    path, location = fetch_data_file(config), config.path
    suffix = path.suffix.lower()
    if path != Path(location).expanduser():
        rows = read_jsonl(path)
    elif suffix == ".parquet":
        rows = _stream_rows(location, "parquet", data_files=glob.escape(str(path.resolve())), split="train")
    elif suffix in TEXT_SUFFIXES:
        text_row: JsonObject = {"text": _read_text(path, config.encoding)}
        return iter([(location, text_row)])
    elif suffix in TABLE_SUFFIXES:
        return _parse_table(_read_text(path, config.encoding), location, column_names)
    else:
        return _parse_json(_read_text(path, config.encoding), location)
    return ((f"{location}, row {row_number}", row) for row_number, row in enumerate(rows, 1))


def _read_text(path: Path, encoding: str | None) -> str:
    with path.open("rb") as file:
        encoding = encoding or json.detect_encoding(file.read(4))
    try:
        return path.read_text(encoding=encoding)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line_number} is not {encoding} text. Save the file as UTF-8, or set the dataset's "
            "`encoding`, such as to cp1252."
        ) from error


def _stream_rows(location: str, builder_name: str, **options: str | None) -> Iterator[JsonObject]:
    try:
        for row in load_dataset(builder_name, streaming=True, **options):
            yield json.loads(json.dumps(row, default=str))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read the dataset {location}: {reason}") from error


def _parse_json(text: str, location: str) -> LocatedRows:
    """Parse an array of objects or a sequence of objects. `datasets` and `json.loads` report no line of a row."""
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        text = text.replace("[", " ", 1).rstrip().removesuffix("]")
    elif text.lstrip().startswith("["):
        raise DataError(f"{location} starts with `[` and does not end with `]`. The file may be truncated.")
    decoder, line_number, start, end = json.JSONDecoder(), 1, 0, 0
    while (separator := _JSON_SEPARATOR.match(text, end)) and separator.end() < len(text):
        line_number += text.count("\n", start, separator.end())
        start, row_location = separator.end(), f"{location}, line {line_number}"
        try:
            row, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise DataError(f"{row_location}: the row is truncated or invalid JSON: {error}.") from error
        except (RecursionError, ValueError) as error:
            raise DataError(f"{row_location}: the JSON is nested too deeply, or a number is too long.") from error
        if not isinstance(row, dict):
            raise DataError(f"{row_location}: each row must be a JSON object.")
        yield row_location, row


def _parse_table(text: str, location: str, column_names: Collection[str]) -> LocatedRows:
    csv.field_size_limit(MAX_LINE_CHARS)
    header_line_count, delimiter, header = _find_header(text, location, column_names)
    names = list(map(normalize_column_name, header))
    if duplicate_names := [name for name in names if name in column_names and names.count(name) > 1]:
        raise DataError(f"{location}, line {header_line_count}: the column `{duplicate_names[0]}` occurs twice.")
    # Leading spaces are indentation, unless the header also has a space after each delimiter.
    is_padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    lines = islice(io.StringIO(text), header_line_count, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    line_number = header_line_count + 1
    try:
        for cells in reader:
            if "".join(cells[len(names) :]).strip():
                raise DataError(
                    f"{location}, line {line_number}: the row has {len(cells)} cells and the header has {len(names)}. "
                    f"Quote cells that contain {delimiter!r}."
                )
            if list(map(normalize_column_name, cells)) != names:
                yield f"{location}, line {line_number}", dict(zip(names, cells, strict=False))
            line_number = header_line_count + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{location}, line {line_number}: invalid quoting ({error}).") from error


def _find_header(text: str, location: str, column_names: Collection[str]) -> tuple[int, str, list[str]]:
    """Return the line number, delimiter and cells of the first of the leading rows with the most `column_names`."""
    candidates: list[tuple[int, int, str, list[str]]] = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter)
        with suppress(csv.Error):
            for cells in islice(reader, MAX_HEADER_ROW_COUNT):
                cells = [re.sub(r'^( +)"(.*)"$', r"\1\2", cell) for cell in cells]
                if match_count := len({*map(normalize_column_name, cells)}.intersection(column_names)):
                    candidates.append((match_count, reader.line_num, delimiter, cells))
    if not candidates:
        raise DataError(
            f"{location} has no header row with a column such as `text`, `messages`, `prompt` or `question`. "
            "Add one, or map its columns, as in datasets.NAME.columns.prompt=COLUMN."
        )
    return min(candidates, key=lambda candidate: (-candidate[0], candidate[1]))[1:]
