"""MBPP, Tulu 3 and OpenThoughts, streamed from the hub or read from a local file."""

import heapq
import random
from collections.abc import Iterator
from pathlib import Path

from ..core.console import log_info
from ..core.datasets import load_dataset
from ..core.errors import DataError
from ..core.hashing import compute_cached_file_hash, compute_hash, derive_seed
from ..core.io import get_cache_directory, read_jsonl, write_jsonl
from ..environments.execution import Problem
from .source import Row
from .templates import PROMPTS

MBPP_SPLITS = {"train": range(601, 975), "test": range(11, 511)}
HELD_OUT_MODULUS = 8
SAMPLE_SIZE = 100_000
"""The number of prompts kept by one pass over a streamed dataset. Reading beyond it triggers another pass."""


def get_dataset_identity(location: str) -> str:
    path = _resolve_local_path(location)
    return compute_cached_file_hash(path) if path.is_file() else location


def load_mbpp_problems(location: str, split: str) -> list[Problem]:
    try:
        rows = [row for row in _iter_rows(location, split, "full") if int(row["task_id"]) in MBPP_SPLITS[split]]
        problems = [
            Problem(
                PROMPTS.render_template("mbpp", text=row.get("text") or row["prompt"], tests=row["test_list"]),
                "\n".join([*row.get("test_imports", []), row.get("test_setup_code") or "", *row["test_list"]]),
            )
            for row in sorted(rows, key=lambda row: int(row["task_id"]))
        ]
    except KeyError as error:
        raise DataError(f"{location} is not MBPP: a row is missing the key {error}.") from error
    except (TypeError, ValueError) as error:
        raise DataError(f"{location} is not MBPP: `task_id` must be an integer and `test_list` a list.") from error
    if not problems:
        raise DataError(f"{location} has no row with a `task_id` in MBPP's {split} split.")
    return problems


def iter_general_prompts(source: str, location: str, held_out: bool = False) -> Iterator[str]:
    """Yield the distinct prompts of `location` in the training or the held-out split.

    The split depends only on the text of a prompt, so no stage can train on a held-out prompt.
    """
    if source == "mbpp":
        prompts = (problem.prompt for problem in load_mbpp_problems(location, "train"))
    elif _is_streamed(location):
        prompts = _sample_prompts(location)
    else:
        rows = list(_iter_rows(location, "train"))
        prompts = (_get_first_user_message(row, location) for row in random.Random(0).sample(rows, len(rows)))
    seen_hashes = set()
    for prompt in prompts:
        text = " ".join(prompt.split())
        is_held_out = source != "mbpp" and derive_seed(text) % HELD_OUT_MODULUS == 0
        if text and is_held_out == held_out and hash(text) not in seen_hashes:
            seen_hashes.add(hash(text))
            yield prompt


def _sample_prompts(location: str) -> Iterator[str]:
    """Yield the prompts of `location` in a uniformly random order that is the same on every call.

    Public datasets are stored source by source, so only a pass over every row is unbiased. The pass keeps the prompts
    with the smallest hashes, which bounds its memory, and its result is cached.
    """
    yielded_count, sample_size = 0, SAMPLE_SIZE
    while True:
        cache_path = (
            get_cache_directory() / "prompts" / f"{compute_hash(get_dataset_identity(location), sample_size)}.jsonl"
        )
        if not cache_path.exists():
            log_info(f"Reading all of {location} once, to sample its prompts.")
            prompts = (_get_first_user_message(row, location) for row in _iter_rows(location, "train"))
            sample = heapq.nsmallest(sample_size, prompts, key=lambda prompt: derive_seed("sample", prompt))
            write_jsonl(cache_path, ({"prompt": prompt} for prompt in sample))
        sample = [row["prompt"] for row in read_jsonl(cache_path)]
        yield from sample[yielded_count:]
        if len(sample) < sample_size:
            return
        yielded_count, sample_size = sample_size, 4 * sample_size


def _is_streamed(location: str) -> bool:
    path = _resolve_local_path(location)
    return not path.is_file() or path.suffix == ".parquet"


def _resolve_local_path(location: str) -> Path:
    return PROMPTS.directory / "general.jsonl" if location == "builtin" else Path(location).expanduser()


def _get_first_user_message(row: Row, location: str) -> str:
    if isinstance(row.get("prompt"), str):
        return row["prompt"]
    turns = row.get("messages") or row.get("conversations", [] if "messages" in row else None)
    if isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns):
        user_turns = (turn for turn in turns if turn.get("role", turn.get("from")) in ("user", "human"))
        if isinstance(text := next((turn.get("content") or turn.get("value") or "" for turn in user_turns), ""), str):
            return text
    raise DataError(f"Each row of {location} needs `messages`, `conversations` or `prompt`, with string content.")


def _iter_rows(location: str, split: str, config: str | None = None) -> Iterator[Row]:
    path = _resolve_local_path(location)
    if path.suffix in (".jsonl", ".parquet") and not path.is_file():
        raise DataError(f"The dataset {location} does not exist.")
    if not _is_streamed(location):
        yield from read_jsonl(path)
        return
    name, data_files = ("parquet", {split: str(path)}) if path.is_file() else (location, None)
    try:
        yield from load_dataset(
            name, None if data_files else config, data_files=data_files, split=split, streaming=True
        )
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise DataError(
            f"Cannot read the dataset {location}: {reason}\nTo use a local file, set its path in `datasets`."
        ) from error
