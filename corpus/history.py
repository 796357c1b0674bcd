"""The commits of a corpus that change a few source files, under today's paths and with filtered messages."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from itertools import batched, chain
from typing import NamedTuple

from .history_git import Hunk, LogEntry, Repository
from .history_messages import MessageFilter, iter_trailer_identities
from .source_files import find_source_paths
from .symbols.index import WORD, SymbolIndex
from .symbols.parser import Symbol

MAX_SOURCE_FILE_COUNT = 3
MAX_CHANGED_PATH_COUNT = 20
MIN_SUBJECT_WORD_COUNT = 3
MAX_SUBJECT_CHARS = 250
MIN_DISTINCTIVE_LINE_CHARS = 12
MIN_MOVED_LINE_COUNT = 2
PATCH_BATCH_SIZE = 256
# No issue precedes these commits.
_MAINTENANCE = re.compile(
    r"\b(typos?|spelling|grammar|whitespace|pep ?8|flake8|isort|ruff|mypy|pyupgrade|lint(ing|er)?|cosmetic|reformat\w*"
    r"|docstrings?|comments? in|(unused|unnecessary|redundant|obsolete|unneeded)|bump(ed)?|clean(ed)? ?ups?|revert(ed)?"
    r"|deprecation timeline|(start|release|prepare) (version|v?\d))\b|^(chore|style|docs?|ci|build|tests?)(\(.*\))?:",
    re.IGNORECASE,
)


class Change(NamedTuple):
    """A commit whose diff has not been read yet."""

    entry: LogEntry
    source_paths: dict[str, str]
    """Today's path of each edited source file, by its path in the commit."""
    changes_tests: bool


@dataclass(frozen=True)
class Commit:
    id: str
    date: datetime
    message: str
    files: list[str]
    """The source files, in descending order of changed lines."""
    functions: list[str]
    """The changed functions that still exist, as `path:Class.name`."""


class History:
    def __init__(self, repository: Repository, index: SymbolIndex) -> None:
        self._repository, self._index = repository, index
        self._get_line_owners = cache(self._map_lines_to_functions)

    @cached_property
    def changes(self) -> list[Change]:
        """The commits that edit 1 to MAX_SOURCE_FILE_COUNT of today's source files, newest first."""
        prefix, documents = self._repository.prefix, self._index.corpus.documents
        source_paths = set(find_source_paths(self._index.corpus))
        current_paths = {prefix + path: path for path in documents}
        changes = []
        for entry in self._log:
            edited_paths = {
                change.path: path
                for change in entry.changes
                if change.is_edited and (path := current_paths.get(change.path)) in source_paths
            }
            is_small = len(edited_paths) <= MAX_SOURCE_FILE_COUNT and len(entry.changes) <= MAX_CHANGED_PATH_COUNT
            if edited_paths and is_small and not _MAINTENANCE.search(entry.message.partition("\n")[0]):
                other_paths = (change.path for change in entry.changes if change.path not in edited_paths)
                changes.append(Change(entry, edited_paths, any(re.search(r"(?i)test|spec", p) for p in other_paths)))
            # Before a file was added or renamed, its path denoted another file or none.
            new_files = [change for change in entry.changes if change.status in "AR"]
            previous_paths = {change.old_path: current_paths.pop(change.path, None) for change in new_files}
            for change in new_files:
                if change.status == "R" and (path := previous_paths[change.old_path]):
                    current_paths[change.old_path] = path
        return sorted(changes, key=lambda change: change.entry.date, reverse=True)

    def iter_commits(self, changes: Iterable[Change]) -> Iterator[Commit]:
        """Read the diffs of `changes`, and yield those whose filtered message still has a subject."""
        for batch in batched(changes, PATCH_BATCH_SIZE):
            hunks_by_commit = self._repository.read_hunks([change.entry.id for change in batch])
            commits = (self._build_commit(change, hunks_by_commit.get(change.entry.id, [])) for change in batch)
            yield from filter(None, commits)

    @cached_property
    def _log(self) -> list[LogEntry]:
        return self._repository.read_log()

    @cached_property
    def _message_filter(self) -> MessageFilter:
        identities = (chain(entry.identities, iter_trailer_identities(entry.message)) for entry in self._log)
        return MessageFilter(self._index.corpus, chain.from_iterable(identities))

    def _build_commit(self, change: Change, hunks: Sequence[Hunk]) -> Commit | None:
        entry = change.entry
        diff_lines = [line for hunk in hunks for line in (*hunk.removed_lines, *hunk.added_lines)]
        diff_lines += [path_change.old_path.rpartition("/")[2] for path_change in entry.changes]
        message = self._message_filter.clean_message(entry.message, diff_lines)
        subject = message.partition("\n")[0]
        if len(WORD.findall(subject)) < MIN_SUBJECT_WORD_COUNT or len(subject) > MAX_SUBJECT_CHARS:
            return None
        file_line_counts, function_line_counts = Counter[str](), Counter[str]()
        for commit_path, renamed_path in change.source_paths.items():
            file_hunks = [hunk for hunk in hunks if hunk.path == commit_path]
            if path := self._locate_hunks(renamed_path, file_hunks):
                for hunk in file_hunks:
                    function_line_counts.update(f"{path}:{name}" for name in self._find_functions(path, hunk))
                file_line_counts[path] += sum(len(hunk.added_lines) + len(hunk.removed_lines) for hunk in file_hunks)
        files, functions = ([name for name, _ in c.most_common()] for c in (file_line_counts, function_line_counts))
        return Commit(entry.id, entry.date, message, files, functions) if files else None

    def _locate_hunks(self, path: str, hunks: Sequence[Hunk]) -> str | None:
        """Return `path` if it still has the changed code, else the file to which that code moved, if any."""
        text = self._index.corpus.documents[path].text
        lines = [line for hunk in hunks for line in hunk.added_lines if len(line) >= MIN_DISTINCTIVE_LINE_CHARS]
        votes = Counter(filter(None, map(self._paths_by_line.get, lines)))
        if votes and path not in votes and votes.most_common(1)[0][1] >= MIN_MOVED_LINE_COUNT:
            return votes.most_common(1)[0][0]
        anchors = [*lines, *(hunk.header.partition("(")[0] for hunk in hunks if hunk.header)]
        return path if not anchors or any(anchor in text for anchor in anchors) else None

    @cached_property
    def _paths_by_line(self) -> dict[str, str | None]:
        """The source file of each stripped line, or None for a line that several have."""
        paths: dict[str, str | None] = {}
        for path in find_source_paths(self._index.corpus):
            for line in map(str.strip, self._index.corpus.documents[path].lines):
                paths[line] = path if paths.get(line, path) == path else None
        return paths

    def _find_functions(self, path: str, hunk: Hunk) -> list[str]:
        """Return the function that has each line that `hunk` added, or else the one that its header names."""
        line_owners = self._get_line_owners(path)
        names = [line_owners[line] for line in hunk.added_lines if line in line_owners]
        if not names and (match := re.search(r"(\w+)\s*[(<][^(]*$|(\w+)\s*\(", hunk.header)):
            functions = [function for function in get_functions(self._index, path) if function.name in match.groups()]
            names = [functions[0].local_name] if len(functions) == 1 else []
        return [name for name in names if name]

    def _map_lines_to_functions(self, path: str) -> dict[str, str]:
        """Return the enclosing function of each distinctive line of `path`, or "" for a line outside any."""
        names_by_line_number = {
            line_number: function.local_name
            for function in get_functions(self._index, path)
            for line_number in range(function.start_line, function.end_line + 1)
        }
        names_by_line = defaultdict(set)
        for line_number, line in enumerate(self._index.corpus.documents[path].lines, 1):
            if len(line.strip()) >= MIN_DISTINCTIVE_LINE_CHARS:
                names_by_line[line.strip()].add(names_by_line_number.get(line_number, ""))
        return {line: names.pop() for line, names in names_by_line.items() if len(names) == 1}


def get_functions(index: SymbolIndex, path: str) -> list[Symbol]:
    """Return the functions and methods of `path`, without those that are nested in a function."""
    symbols = index.files[path].symbols if path in index.files else []
    return [symbol for symbol in symbols if symbol.kind == "function" and not symbol.is_local]
