"""Line search over the corpus. RE2 runs in linear time, so no pattern causes catastrophic backtracking."""

import os
import time
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import re2

from ...core.errors import ToolError
from ..documents import Corpus

BLOCK_BYTES = 2**20
BLOCKS_PER_BATCH = 16
SEARCH_TIMEOUT_SECONDS = 10


class _Block(NamedTuple):
    """Several files in one buffer, because the overhead of a call per file would exceed the search time."""

    text: bytes
    paths: list[str]
    start_offsets: list[int]

    def find_matches(self, regex: Any, limit: int, allowed_paths: frozenset[str] | None) -> list[tuple[str, int]]:
        matches, position = [], 0
        while len(matches) < limit and (match := regex.search(self.text, position)) and match.start() < len(self.text):
            file_index = bisect_right(self.start_offsets, match.start()) - 1
            if allowed_paths is None or self.paths[file_index] in allowed_paths:
                line_number = self.text.count(b"\n", self.start_offsets[file_index], match.start()) + 1
                matches.append((self.paths[file_index], line_number))
                position = self.text.index(b"\n", match.start()) + 1
            else:
                position = self.start_offsets[file_index + 1]
        return matches


class RegexSearchIndex:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._pool = ThreadPoolExecutor(min(os.cpu_count() or 1, BLOCKS_PER_BATCH))

    def find_matches(
        self, pattern: str, limit: int, allowed_paths: frozenset[str] | None = None
    ) -> list[tuple[str, int]]:
        """Return the path and line number of the first `limit` matching lines, only in `allowed_paths` if given."""
        regex, deadline, matches = _compile_pattern(pattern), time.monotonic() + SEARCH_TIMEOUT_SECONDS, []
        blocks = [block for block in self._blocks if allowed_paths is None or not allowed_paths.isdisjoint(block.paths)]
        # RE2 releases the GIL, so the blocks of a batch are searched in parallel. Batches allow an early stop.
        map_blocks = self._pool.map if len(blocks) > 1 else map
        for start in range(0, len(blocks), BLOCKS_PER_BATCH):
            for block_matches in map_blocks(
                lambda block: block.find_matches(regex, limit, allowed_paths), blocks[start : start + BLOCKS_PER_BATCH]
            ):
                matches += block_matches
            if len(matches) >= limit:
                break
            if time.monotonic() > deadline:
                raise ToolError(f"the search took over {SEARCH_TIMEOUT_SECONDS} s. Use a simpler pattern or a path.")
        return matches[:limit]

    @cached_property
    def _blocks(self) -> list[_Block]:
        blocks, texts, paths, start_offsets = [], [], [], [0]
        for path, document in self.corpus.documents.items():
            texts.append(document.text.removesuffix("\n").encode(errors="replace") + b"\n")
            paths.append(path)
            start_offsets.append(start_offsets[-1] + len(texts[-1]))
            if start_offsets[-1] >= BLOCK_BYTES:
                blocks.append(_Block(b"".join(texts), paths, start_offsets))
                texts, paths, start_offsets = [], [], [0]
        return [*blocks, _Block(b"".join(texts), paths, start_offsets)]


def _compile_pattern(pattern: str) -> Any:
    options = re2.Options()
    options.never_nl = options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(f"(?m){pattern}".encode(errors="replace"), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "")
        raise ToolError(f"bad regular expression ({reason}). Escape special characters with \\.") from error
