"""The grep, glob and read_file tools. They read only the in-memory corpus, so no other file is accessible."""

import posixpath
from functools import lru_cache

from pathspec import GitIgnoreSpec

from ...core.errors import ToolError
from ...corpus.documents import Corpus
from ...corpus.search.regex import RegexSearchIndex
from ...models.chat.messages import Parameter, ToolSpec
from ...recipes.schema import HarnessConfig
from .base import CorpusToolset

MAX_LINE_CHARS = 400
MAX_CONTEXT_LINES = 20
MAX_WILDCARDS = 6

TOOLS = (
    ToolSpec(
        "grep",
        "Find the lines that match a regular expression.",
        (
            Parameter("pattern", "The regular expression. Start it with (?i) to ignore case."),
            Parameter("path", "Search only this file, folder or glob.", ""),
            Parameter("before", "Lines to show before each match.", 0),
            Parameter("after", "Lines to show after each match.", 0),
        ),
    ),
    ToolSpec("glob", "List files by name.", (Parameter("pattern", "A glob such as src/**/*.py."),)),
    ToolSpec(
        "read_file",
        "Show lines of a file.",
        (
            Parameter("path", "The file, relative to the root."),
            Parameter("start_line", "The first line to show.", 1),
            Parameter("line_count", "How many lines to show.", 200),
        ),
    ),
)


class FileToolset(CorpusToolset):
    tools = TOOLS

    def __init__(self, corpus: Corpus, harness_config: HarnessConfig) -> None:
        super().__init__(corpus, harness_config)
        self._search_index = RegexSearchIndex(corpus)
        self._match_paths_cached = lru_cache(maxsize=64)(self._match_paths)

    def grep(self, pattern: str, path: str = "", before: int = 0, after: int = 0) -> str:
        search_paths = frozenset(self._match_paths_cached(path)) if normalize_tool_path(path) else None
        if search_paths is not None and not search_paths:
            raise ToolError(f"no file matches {path}.")
        limit = self.harness_config.grep_matches
        matches = self._search_index.find_matches(pattern, limit + 1, search_paths)
        before, after = (max(0, min(count, MAX_CONTEXT_LINES)) for count in (before, after))
        lines_by_location: dict[tuple[str, int], str] = {}
        for match_path, line_number in matches[:limit]:
            lines = self.corpus.documents[match_path].lines
            for context_line_number in range(max(1, line_number - before), min(len(lines), line_number + after) + 1):
                lines_by_location.setdefault(
                    (match_path, context_line_number),
                    f"{context_line_number}:{lines[context_line_number - 1][:MAX_LINE_CHARS]}",
                )
            lines_by_location[match_path, line_number] = (
                f"{match_path}:{line_number}:{lines[line_number - 1][:MAX_LINE_CHARS]}"
            )
        output_lines = list(lines_by_location.values())
        if len(matches) > limit:
            output_lines.append("[more matches not shown]")
        return "\n".join(output_lines) or "No matches."

    def glob(self, pattern: str) -> str:
        paths, limit = self._match_paths_cached(pattern), self.harness_config.glob_paths
        output_lines = paths[:limit]
        if len(paths) > limit:
            output_lines.append(f"[{len(paths) - limit} more files not shown]")
        return "\n".join(output_lines) or "No files."

    def read_file(self, path: str, start_line: int = 1, line_count: int = 200) -> str:
        document = self.corpus.documents.get(path) or self.corpus.documents.get(normalize_tool_path(path))
        if document is None:
            raise ToolError(f"there is no file {path}. Use glob to list files.")
        start, total_line_count = max(1, start_line), len(document.lines)
        if start > total_line_count:
            raise ToolError(f"{path} has only {total_line_count} lines.")
        end = min(total_line_count, start + max(1, min(line_count, self.harness_config.read_lines)) - 1)
        return "\n".join(f"{line_number}:{document.lines[line_number - 1]}" for line_number in range(start, end + 1))

    def _match_paths(self, pattern: str) -> list[str]:
        pattern = normalize_tool_path(pattern) or "*"
        if pattern in self.corpus.documents:
            return [pattern]
        # Globs run on a backtracking matcher, whose time grows with each wildcard.
        if pattern.replace("**", "*").count("*") > MAX_WILDCARDS:
            raise ToolError(f"use at most {MAX_WILDCARDS} wildcards in a glob.")
        try:
            spec = GitIgnoreSpec.from_lines([pattern])
        except Exception as error:
            raise ToolError(f"{pattern} is not a valid glob.") from error
        return list(spec.match_files(self.corpus.documents))


def normalize_tool_path(path: str) -> str:
    """Return `path` relative to the corpus root, which is itself the empty string."""
    relative = posixpath.normpath(path.strip() or ".")
    if relative.startswith("/") or relative.split("/")[0] == "..":
        raise ToolError("paths are relative to the corpus's root and can't leave it.")
    return "" if relative == "." else relative
