"""The tools for a repository: the file tools, and those that the recipe adds."""

import asyncio
import re
from collections.abc import Mapping
from copy import copy
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Self

from ...core.errors import ToolError
from ...corpus.symbols.index import SymbolIndex
from ...models.chat.messages import Parameter, ToolSpec
from ...recipes.schema import HarnessConfig
from ..sandbox import Sandbox
from ..sandbox_container import ExecutionResult
from ..task import Task
from .files import FileToolset

if TYPE_CHECKING:
    from ...corpus.search.files import FileRanker
    from ...corpus.search.ranked import RankedSearchIndex

NO_HITS = "No matches."
SEARCH_SCOPES = ("code", "docs", "tests")
SEARCH_TOOL = ToolSpec(
    "search",
    "Rank definitions, documentation and tests by their words.",
    (
        Parameter("query", "Words to look for."),
        Parameter("names", "Exact names to look up too.", ""),
        Parameter("scope", "code, docs, tests, or files to rank files for an issue.", ""),
    ),
)
RUN_PYTHON_TOOL = ToolSpec(
    "run_python", "Run a Python script and show its output.", (Parameter("code", "The script."),)
)
MAX_STREAM_CHARS = 2000
_LIBRARY_FRAME = re.compile(r'^  File "(?!<script>).*\n(?:    .*\n)*(?=  File )|^ +[~^]+\n', re.MULTILINE)


class CodeToolset(FileToolset):
    issue = ""
    """The text by which the scope `files` ranks, in addition to the query."""

    def __init__(self, index: SymbolIndex, harness_config: HarnessConfig, sandbox: Sandbox | None = None) -> None:
        super().__init__(index.corpus, harness_config)
        self.index, self.sandbox = index, sandbox
        self.tools = (SEARCH_TOOL, *self.tools) if harness_config.search_hits else self.tools
        self.tools = (*self.tools, RUN_PYTHON_TOOL) if sandbox else self.tools
        self.script_results: Mapping[str, ExecutionResult] = {}
        """The results of scripts that datagen has already run in a batch, by their code."""

    @cached_property
    def ranked_index(self) -> "RankedSearchIndex":
        # bm25s imports scipy, which a run without this index need not wait for.
        from ...corpus.search.ranked import RankedSearchIndex

        return RankedSearchIndex(self.index)

    @cached_property
    def file_ranker(self) -> "FileRanker":
        from ...corpus.search.files import FileRanker

        return FileRanker(self.index)

    def restrict_to_task(self, task: Task) -> Self:
        if not task.files or task.match == "citation":
            return self
        toolset = copy(self)
        toolset.issue, toolset.ranked_index, toolset.file_ranker = task.question, self.ranked_index, self.file_ranker
        return toolset

    def search(self, query: str, names: str = "", scope: str = "") -> str:
        if not query.strip() and not names.strip():
            raise ToolError("the query is empty.")
        if scope == "files":
            file_hits = self.file_ranker.rank_files(self.issue, self.harness_config.search_hits, query, names)
            return "\n".join(hit.format_line() for hit in file_hits) or NO_HITS
        if scope not in ("", "all", *SEARCH_SCOPES):
            raise ToolError(f"scope must be {', '.join(SEARCH_SCOPES)}, files or empty.")
        role = scope if scope in SEARCH_SCOPES else ""
        return self.ranked_index.format_results(query, names, self.harness_config.search_hits, role) or NO_HITS

    async def run_python(self, code: str) -> str:
        assert self.sandbox is not None
        if not code.strip():
            raise ToolError("the code is empty.")
        result = self.script_results.get(code) or await asyncio.to_thread(self.sandbox.run_script, code)
        # The status line and the markers of two cuts must fit too, or `call_tool` would cut off the exception.
        max_chars = max(1, min(MAX_STREAM_CHARS, self.harness_config.output_chars // 2 - 40))
        # Of a traceback, the frames of the script and the innermost one are kept.
        streams = [
            _cut_middle(text.rstrip(), max_chars) for text in (result.stdout, _LIBRARY_FRAME.sub("", result.stderr))
        ]
        if result.timed_out:
            streams.append(f"[timed out after {self.sandbox.config.timeout_seconds:g} seconds]")
        elif result.exit_code:
            streams.append(f"[exit code {result.exit_code}]")
        return "\n".join(filter(None, streams)) or "[no output]"

    def retrieve_passages(self, query: str) -> list[str]:
        config = self.harness_config
        return [
            f"{hit.path}:{hit.line}: {hit.label}\n"
            + self.corpus.documents[hit.path].get_excerpt(hit.start_line, hit.end_line)[: config.rag_chars]
            for hit in islice(self.ranked_index.iter_hits(query), config.rag_passages)
        ]


def _cut_middle(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    return f"{text[: max_chars // 2]}\n[output cut]\n{text[len(text) - max_chars // 2 :]}"
