"""A scripted client that demonstrates code search for AST questions.

Its tool calls depend only on a SearchQuery, which contains only information from the question, and on previous tool
results. The evidence lines determine only when it stops searching.
"""

import re
from collections.abc import Collection, Generator, Sequence
from typing import NamedTuple

from ...corpus.symbols.languages import Language
from ...environments.scorers.short_answer import format_answer
from ...environments.task import Task
from ...inference.clients.base import ChatResponse
from ...models.chat.messages import Message, ToolCall, ToolSpec, create_assistant_message

MAX_READ_CALLS = 4
PHRASE_WORD_COUNT = 8
RETRY_WORD_COUNT = 4
MAX_READ_LINES = 60
_LINES_AFTER = {"signature": 4, "default": 7, "raises": 9, "error_base": 9, "callee": 9}
"""Grep context for the function kinds. A kind-specific first call keeps a small model conditioned on the question."""
_GREP_MATCH = re.compile(r"^(?!\d+:)(.+?):(\d+):(.*)((?:\n\d+:.*)*)", re.MULTILINE)
_DEFINITION_PREFIX = r"\b(?:def|class|function|interface|fn|func) "
_RAISED_ERROR = re.compile(r"(?:raise|throw new|throw(?= [A-Z])) (?:\w+(?:\.|::))*(\w+)")


class SearchQuery(NamedTuple):
    kind: str
    label: str
    detail: str


class GrepMatch(NamedTuple):
    path: str
    line: int
    text: str
    trailing_context: str
    """The context lines after the match, each preceded by a newline."""


type ToolCallGenerator[Result] = Generator[ToolCall | None, str, Result]
"""Yields calls and receives their output. None marks a point at which an answer would be justified."""


class ScriptedCodeSearchClient:
    concurrency = 1

    def __init__(
        self, task: Task, query: SearchQuery, evidence_lines: Collection[str], language: Language, read_lines: int
    ) -> None:
        """Initialize the search. `evidence_lines` must all be observed, and are formatted as in tool output."""
        self._strategy = _SearchStrategy(query, language, read_lines)
        self._call_generator, self._task = self._strategy.generate_calls(), task
        self._unseen_lines, self._has_evidence = set(evidence_lines), bool(evidence_lines)
        self._answer, self.succeeded = format_answer(task.answer, _quote_source(task, query, evidence_lines)), False

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        if messages[-1].role == "nudge" or not tools:
            return ChatResponse(message=create_assistant_message(""))
        output, call = messages[-1].content, None
        self._unseen_lines = {line for line in self._unseen_lines if line not in output}
        try:
            call = self._call_generator.send(output) if messages[-1].role == "tool" else next(self._call_generator)
            while call is None and (self._unseen_lines or not self._has_evidence):
                call = next(self._call_generator)
            self.succeeded = call is None
        except StopIteration:
            self.succeeded = self._task.match == "absent" and self._strategy.is_symbol_missing
        if call:
            return ChatResponse(message=Message(role="assistant", content="", calls=[call]))
        return ChatResponse(message=create_assistant_message(self._answer if self.succeeded else ""))


def _quote_source(task: Task, query: SearchQuery, evidence_lines: Collection[str]) -> str:
    """Return the source text that ends in the answer, if any. Copying it leads a small model to the correct value."""
    prefix_patterns = {
        "default": rf"\b{re.escape(query.detail)}\b[^=]{{0,40}}= *",
        "raises": r"\b(?:raise|throw new) (?:\w+\.)*",
        "docstring": _DEFINITION_PREFIX,
        "message": _DEFINITION_PREFIX,
    }
    # An injected error may be a held-out class, which is never an accepted answer.
    if query.kind in prefix_patterns and task.accepted:
        for line in evidence_lines:
            if match := re.search(prefix_patterns[query.kind] + re.escape(task.answer) + r"(?!\w)", line):
                return match[0]
    return ""


class _SearchStrategy:
    def __init__(self, query: SearchQuery, language: Language, read_lines: int) -> None:
        self.query, self.language, self.read_lines = query, language, read_lines
        *self.owners, self.name = query.label.split(".")
        self.is_symbol_missing = False

    def generate_calls(self) -> ToolCallGenerator[None]:
        kind_handler = getattr(self, f"_{self.query.kind}", None)
        if kind_handler:
            yield from kind_handler()
        elif grep_match := (yield from self._find_definition()):
            yield None
            if grep_match.text.startswith("}"):  # The name of a C typedef follows its members.
                yield from _call_read_file(grep_match.path, max(grep_match.line - self.read_lines, 1), self.read_lines)
            else:
                yield from self._continue_reading(grep_match)

    def _docstring(self) -> ToolCallGenerator[None]:
        # Python's docstrings follow the name, and other languages' comments come before it.
        if self.language.name == "python":
            yield from self._search_phrase({"before": 3}, {"before": 12})
        elif grep_matches := (yield from self._search_phrase({"after": 9})):
            grep_match = max(
                grep_matches, key=lambda grep_match: len(set(grep_match.text.split()) & set(self.query.detail.split()))
            )
            yield from (
                _call_read_file(grep_match.path, grep_match.line, self.read_lines)
                if grep_match.text.startswith("  ")
                else _search_exports(grep_match.path)
            )

    def _message(self) -> ToolCallGenerator[None]:
        yield from self._search_phrase({"before": 8}, {"before": 20})

    def _search_phrase(self, *contexts: dict[str, int]) -> ToolCallGenerator[list[GrepMatch]]:
        word_runs = (run.split() for run in re.findall(r"[\w ,'-]+", self.query.detail))
        words, grep_matches = next((run for run in word_runs if len(run) >= 3), [])[:PHRASE_WORD_COUNT], []
        phrase = " ".join(words)
        for context in contexts if words else ():
            if not (grep_matches := (yield from _call_grep(phrase, **context))):
                # The phrase may differ in case or span two lines.
                phrase = "(?i)" + " ".join(words[:RETRY_WORD_COUNT])
                grep_matches = yield from _call_grep(phrase, **context)
            yield None
        return grep_matches

    def _base_file(self) -> ToolCallGenerator[None]:
        grep_match = yield from self._find_definition()
        if grep_match and (base := (yield from self._find_base(grep_match))):
            yield from _call_grep(self._build_type_pattern(base[1]))
            yield None

    def _find_base(self, grep_match: GrepMatch) -> ToolCallGenerator[re.Match[str] | None]:
        pattern = re.compile(self.language.definition_patterns.base)
        base = pattern.search(grep_match.text)
        # A Kotlin class names its base after its constructor's parameters.
        if base is None and self.language.name == "kotlin":
            return (yield from self._continue_reading(grep_match, pattern))
        return base

    def _error_base(self) -> ToolCallGenerator[None]:
        grep_match = yield from self._find_definition()
        if grep_match and (
            raised := _RAISED_ERROR.search(grep_match.trailing_context)
            or (yield from self._continue_reading(grep_match, _RAISED_ERROR))
        ):
            yield from _call_grep(self._build_type_pattern(raised[1]))
            yield None

    def _decorators(self) -> ToolCallGenerator[None]:
        if (yield from self._find_definition(before=3)):
            yield None

    def _import(self) -> ToolCallGenerator[None]:
        yield from _call_grep(rf"\b{self.name}\b", path="__init__.py")
        yield None

    def _tests(self) -> ToolCallGenerator[None]:
        yield from _call_grep(rf"\b{self.name}\b", path="*test*")
        yield None

    def _subclasses(self) -> ToolCallGenerator[None]:
        context = {"before": 8} if self.language.name == "kotlin" else {}
        yield from _call_grep(self.language.definition_patterns.subclass.replace("NAME", self.name), **context)
        yield None

    def _caller(self) -> ToolCallGenerator[None]:
        grep_matches = yield from _call_grep(rf"\b{self.name}\(")
        definition = re.compile(self.language.definition_patterns.any_definition.replace("NAME", self.name))
        call_sites = [match for match in grep_matches if not definition.search(match.text)]
        for grep_match in call_sites[:MAX_READ_CALLS]:
            yield from _call_read_file(grep_match.path, max(grep_match.line - self.read_lines + 1, 1), self.read_lines)

    def _overrides(self) -> ToolCallGenerator[None]:
        grep_matches = yield from _call_grep(self._build_type_pattern(self.owners[-1]))
        base = (yield from self._find_base(grep_matches[0])) if len(grep_matches) == 1 else None
        if base and (parents := (yield from _call_grep(self._build_type_pattern(base[1])))):
            yield from _call_grep(self._build_symbol_pattern(), path=parents[0].path)
            yield None

    def _find_definition(self, **context: int) -> ToolCallGenerator[GrepMatch | None]:
        """Search for the definition that the query names, and return its GrepMatch or None."""
        if self.query.kind in _LINES_AFTER:
            context["after"] = _LINES_AFTER[self.query.kind]
        symbol_pattern = self._build_symbol_pattern()
        for pattern in (
            symbol_pattern,
            f"(?i){symbol_pattern}",
            self.language.definition_patterns.fallback.replace("NAME", self.name),
        ):
            if grep_matches := (yield from _call_grep(pattern, **context)):
                return (
                    grep_matches[0]
                    if len(grep_matches) == 1
                    else (yield from self._disambiguate_matches(grep_matches, pattern))
                )
        self.is_symbol_missing = True
        return None

    def _build_symbol_pattern(self) -> str:
        searches, is_member = self.language.definition_patterns, bool(self.owners) and self.owners[-1][0].isupper()
        pattern = searches.function if self.query.kind in _LINES_AFTER else searches.any_definition
        # A constructor has the name of its class in C++, C# and Java.
        has_named_constructors = self.language.has_global_names or self.language.name == "java"
        type_kinds = ("base", "base_file", *(("methods", "fields", "members") if has_named_constructors else ()))
        pattern = searches.type if self.query.kind in type_kinds else (is_member and searches.member) or pattern
        return pattern.replace("NAME", self.name)

    def _build_type_pattern(self, name: str) -> str:
        return self.language.definition_patterns.type.replace("NAME", name)

    def _disambiguate_matches(self, grep_matches: list[GrepMatch], pattern: str) -> ToolCallGenerator[GrepMatch | None]:
        if not self.owners:
            grep_matches = [match for match in grep_matches if not match.text[:1].isspace()] or grep_matches
        is_one_file = len({grep_match.path for grep_match in grep_matches}) == 1
        if is_one_file and (self.query.kind == "location" or not self.owners):
            # Overloads come before the definition that they describe.
            return grep_matches[-1]
        module_path = "/".join(self.owners[1:] or self.owners or [self.name]) + "."
        module_matches = [match for match in grep_matches if module_path in match.path]
        if not self.owners or len(module_matches) == 1:
            return module_matches[-1] if module_matches else None
        # `Owner::name` in C++, `Owner<T>.name` in Kotlin and `(o *Owner) name` in Go.
        qualified_name = re.compile(rf"\b{self.owners[-1]}(<.*>)?(::|\.|\) ){re.escape(self.name)}\b")
        if len(qualified_matches := [match for match in grep_matches if qualified_name.search(match.text)]) == 1:
            return qualified_matches[0]
        class_matches = yield from _call_grep(self._build_type_pattern(self.owners[-1]))
        if len(class_matches) > 1 and len(self.owners) > 1:
            # A nested class is usually in a file that is named after the class or module that encloses it.
            class_matches = [
                match for match in class_matches if f"/{self.owners[-2]}.".lower() in f"/{match.path}".lower()
            ]
        if len(class_matches) != 1:
            return None
        owner = class_matches[0]
        if not any(grep_match.path == owner.path and grep_match.line > owner.line for grep_match in grep_matches):
            grep_matches = yield from _call_grep(pattern, path=owner.path)
        return next((match for match in grep_matches if match.path == owner.path and match.line > owner.line), None)

    def _continue_reading(
        self, grep_match: GrepMatch, stop_pattern: re.Pattern[str] | None = None
    ) -> ToolCallGenerator[re.Match[str] | None]:
        """Read the lines after `grep_match`, and return the first match of `stop_pattern` or None.

        Each read starts at the last line shown, since a small model can copy a number but not add to it. Reads are
        short, so that continuation is frequent enough to be learned.
        """
        line_count = min(MAX_READ_LINES, max(2, self.read_lines * 2 // 3))
        start_line = grep_match.line + grep_match.trailing_context.count("\n")
        for _ in range(MAX_READ_CALLS):
            output = yield from _call_read_file(grep_match.path, start_line, line_count)
            if stop_pattern and (match := stop_pattern.search(output)):
                return match
            start_line += line_count - 1
        return None


def _call_grep(pattern: str, **options: str | int) -> ToolCallGenerator[list[GrepMatch]]:
    output = yield ToolCall(name="grep", arguments={"pattern": pattern} | options)
    grep_matches = _GREP_MATCH.findall(output)
    return [
        GrepMatch(path, int(line), text, trailing_context if "after" in options else "")
        for path, line, text, trailing_context in grep_matches
    ]


def _search_exports(path: str) -> ToolCallGenerator[None]:
    yield from _call_grep("^(export|pub|func|type).*[^;]$", path=path)
    yield None


def _call_read_file(path: str, start_line: int, line_count: int) -> ToolCallGenerator[str]:
    output = yield ToolCall(
        name="read_file", arguments={"path": path, "start_line": start_line, "line_count": line_count}
    )
    yield None
    return output
