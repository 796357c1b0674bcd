"""Extracts facts that the syntax tree proves about a symbol. Each fact kind has one method, named `_<kind>`."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal

from ...core.hashing import compute_hash
from ...corpus.secrets.masking import contains_mask
from ...corpus.symbols.index import WORD, SymbolIndex
from ...corpus.symbols.parser import Symbol
from ...corpus.symbols.syntax.nodes import UNNAMED_PARAMETER

MAX_VALUE_CHARS = 60
MAX_LIST_ITEMS = 12
MAX_INHERITANCE_DEPTH = 32
NAME_ANSWER_KINDS = ("docstring", "message")
"""The kinds whose answer is the symbol's name. Their questions omit that name."""
_EXHAUSTIVE_KINDS = {"methods", "fields", "members", "decorators", "raises", "error_base", "callee"}
"""The kinds that depend on a complete definition. The parser's error recovery can misplace a part of one."""
_BUILD_INDEPENDENT_KINDS = {"location", "docstring", "caller", "subclasses", "message"}
"""The kinds that hold for a definition that contains preprocessor branches."""
_SINGLE_DECLARATION_KINDS = {"location", "methods", "fields", "decorators"}
"""The kinds that don't hold for one part of a partial or reopened class."""
_ENUM_BASES = {"Enum", "IntEnum", "StrEnum", "Flag", "IntFlag"}
_LITERAL = re.compile(r"""-?\d[\w.]*|"[^"\\]*"|'[^'\\]*'|[Tt]rue|[Ff]alse""")
_ERROR_MESSAGE = re.compile(
    r"""\s*(?:raise|throw(?: new)?) (?:\w+(?:\.|::))*?(\w+)(?:\.new)?[(,]"""
    r"""\s*[f$]?["'`]([A-Za-z][\w ,]{16,}\w)(?![\w\\])"""
)
Line = tuple[str, int]


@dataclass(frozen=True)
class FactAnswer:
    accepted: list[str]
    evidence_lines: list[Line]
    """The lines that must appear in tool output before a scripted client may answer."""
    match: Literal["any", "set", "sequence"] = "any"
    detail: str = ""
    """The question's content other than the symbol's name: a parameter name or a description."""

    @property
    def answer(self) -> str:
        return self.accepted[0] if self.match == "any" else ", ".join(self.accepted)


@dataclass(frozen=True)
class Fact:
    kind: str
    symbol: Symbol = field(compare=False)
    label: str
    ground_truth: FactAnswer

    @cached_property
    def id(self) -> str:
        """A hash that is equal in every version of the corpus in which the question has this answer."""
        return compute_hash(self.kind, self.label, self.ground_truth.detail, self.ground_truth.answer)

    @property
    def question_key(self) -> str:
        return f"{self.kind} {self.label} {self.ground_truth.detail}"

    @cached_property
    def shuffle_key(self) -> str:
        """The sort key of a fixed pseudorandom order."""
        return compute_hash(self.question_key)


class FactExtractor:
    def __init__(self, index: SymbolIndex) -> None:
        self.index = index
        self._get_test_paths = cache(self._list_test_paths)
        self._get_package_paths = cache(self._list_package_paths)

    def extract_facts(self, symbol: Symbol, kinds: Sequence[str]) -> Iterator[Fact]:
        has_error = self.index.files[symbol.path].has_error
        has_directive = symbol.has_directive or (symbol.declaration or symbol).has_directive
        is_partial = self._is_partial(symbol)
        for kind in kinds:
            if (
                (has_error and kind in _EXHAUSTIVE_KINDS)
                or (has_directive and kind not in _BUILD_INDEPENDENT_KINDS)
                or (is_partial and kind in _SINGLE_DECLARATION_KINDS)
            ):
                continue
            for ground_truth in getattr(self, f"_{kind}")(symbol):
                if not any(map(contains_mask, (*ground_truth.accepted, ground_truth.detail))):
                    yield Fact(kind, symbol, self.index.get_shortest_unique_name(symbol), ground_truth)

    def _location(self, symbol: Symbol) -> Iterator[FactAnswer]:
        # A name qualified by its module would leak the answer.
        if self.index.get_shortest_unique_name(symbol) == symbol.local_name and not symbol.is_declaration:
            yield FactAnswer([symbol.path], [_get_name_line(symbol)])

    def _signature(self, symbol: Symbol) -> Iterator[FactAnswer]:
        names = list(symbol.parameters)
        # A prototype may name the parameters differently.
        if symbol.declaration and not set(symbol.declaration.parameters) <= {*names, UNNAMED_PARAMETER}:
            return
        is_receiver = names[:1] == ["this"] and not symbol.path.endswith(".py")
        is_receiver = is_receiver or (symbol.owner and names[:1] in (["self"], ["cls"]))
        names = names[1:] if is_receiver and not self._has_global_names(symbol) else names
        if symbol.kind == "function" and names and all(name.isidentifier() for name in names):
            yield FactAnswer(names, self._get_header_lines(symbol), "sequence")

    def _default(self, symbol: Symbol) -> Iterator[FactAnswer]:
        if symbol.declaration and any(symbol.declaration.parameters.values()):
            symbol = symbol.declaration
        header = self._get_header_lines(symbol) if symbol.parameters and not symbol.has_parse_error else []
        for name, value in symbol.parameters.items() if header else ():
            if value and name.isidentifier() and len(value) <= MAX_VALUE_CHARS and "\n" not in value:
                pattern = rf"\b{name}\b(.*=|:)" if symbol.path.endswith(".rb") else rf"\b{name}\b.*="
                evidence_lines = self._find_line(name, symbol.path, symbol.name_line, header[-1][1], pattern)
                yield FactAnswer(get_accepted_literals(value), [_get_name_line(symbol), *evidence_lines], detail=name)

    def _base(self, symbol: Symbol) -> Iterator[FactAnswer]:
        names = [_get_last_component(base) for base in symbol.bases]
        is_interface_list = any(base.is_interface for name in names for base in self.index.by_name.get(name, []))
        if names and all(name.isidentifier() for name in names) and (symbol.is_interface or not is_interface_list):
            yield FactAnswer(names, self._get_header_lines(symbol), "set")

    def _raises(self, symbol: Symbol) -> Iterator[FactAnswer]:
        if symbol.kind == "function" and len(set(symbol.raises)) == 1 and (name := symbol.raises[0]):
            # In C++ and Kotlin, `throw f()` has the same syntax for a constructor and a factory function.
            if self._has_global_names(symbol) and any(s.kind == "function" for s in self.index.by_name.get(name, [])):
                return
            evidence_lines = self._find_line(
                name, symbol.path, symbol.name_line, symbol.end_line, rf"(raise|throw|fail)\b.*\b{name}\b"
            )
            yield FactAnswer([name], [_get_name_line(symbol), *evidence_lines])

    def _docstring(self, symbol: Symbol) -> Iterator[FactAnswer]:
        summary = _get_docstring_summary(symbol)
        is_descriptive = (
            len(summary.split()) >= 4 and len(summary) <= 200 and symbol.name.lower() not in summary.lower()
        )
        is_special = symbol.name.startswith("__") or symbol.name == "constructor"
        # The source of a docstring with an escape sequence differs from its value.
        if is_descriptive and self._summary_counts[summary] == 1 and not is_special and "\\" not in summary:
            documented = symbol.declaration if symbol.declaration and symbol.declaration.doc else symbol
            if not documented.has_shared_doc:
                yield FactAnswer([symbol.name], [_get_name_line(documented)], detail=summary)

    def _import(self, symbol: Symbol) -> Iterator[FactAnswer]:
        # With a second definition of the name, the question would have to qualify it by its module.
        if symbol.owner or symbol.is_private or self.index.get_shortest_unique_name(symbol) != symbol.name:
            return
        package_paths = [path for path in self._get_package_paths(symbol.name) if path != symbol.path]
        # `import *` re-exports a name without mentioning it, so each enclosing package is tried too.
        package_paths += [
            package for path in package_paths or [symbol.path] for package in self.index.get_enclosing_packages(path)
        ]
        exports = {self.index.modules[p]: p for p in package_paths if self.index.resolve_name(symbol.name, p) is symbol}
        depths = sorted((module.count("."), module) for module in exports)
        is_unambiguous = len(depths) == 1 or (len(depths) > 1 and depths[0][0] < depths[1][0])
        if is_unambiguous and depths[0][0] < self.index.modules[symbol.path].count("."):
            module = depths[0][1]
            yield FactAnswer([module], self._find_line(symbol.name, exports[module]))

    def _methods(self, symbol: Symbol) -> Iterator[FactAnswer]:
        # Go and Rust can add methods to a type from any file.
        if symbol.kind == "class" and not symbol.path.endswith((".go", ".rs")):
            yield from self._iter_member_lists(symbol, "function")

    def _fields(self, symbol: Symbol) -> Iterator[FactAnswer]:
        if symbol.kind == "class" and not _is_enum(symbol):
            yield from self._iter_member_lists(symbol, "variable")

    def _members(self, symbol: Symbol) -> Iterator[FactAnswer]:
        if _is_enum(symbol):
            yield from self._iter_member_lists(symbol, "variable")

    def _subclasses(self, symbol: Symbol) -> Iterator[FactAnswer]:
        is_nested = symbol.owner and not self._has_global_names(symbol)
        subclasses = [] if is_nested or symbol.is_interface else self._subclasses_by_base_name.get(symbol.name, [])
        if (
            not 0 < len(subclasses) <= MAX_LIST_ITEMS
            or symbol.name in self._aliased_names
            or self._is_mentioned_in_invalid_file(symbol)
        ):
            return
        is_verified = all(
            s.name and not s.is_local and not s.is_ambiguous and symbol in self._resolve_bases(s) for s in subclasses
        )
        names = list(dict.fromkeys(subclass.name for subclass in subclasses))
        if is_verified and len(subclasses) == len(names):
            yield FactAnswer(names, [_get_name_line(subclass) for subclass in subclasses], "set")

    def _overrides(self, symbol: Symbol) -> Iterator[FactAnswer]:
        # In C++, C# and Kotlin, a method of the same name may be an overload. In Ruby, a mixin may intervene.
        needs_modifier = self._has_global_names(symbol)
        if symbol.kind != "function" or (needs_modifier and not symbol.is_override):
            return
        owner, visited_classes = (symbol.declaration or symbol).parent, []
        while (
            owner
            and len(owner.bases) == 1
            and owner not in visited_classes
            and len(visited_classes) < MAX_INHERITANCE_DEPTH
        ):
            visited_classes.append(owner)
            owner = self._resolve_bases(owner)[0]
            if owner and (definitions := self.index.definitions.get((owner.path, owner.local_name, symbol.name))):
                is_same_method = not needs_modifier or _has_same_parameters(symbol, definitions)
                if definitions[0].kind == "function" and is_same_method:
                    yield FactAnswer(
                        [owner.name], [*sorted(map(_get_name_line, visited_classes)), _get_name_line(definitions[0])]
                    )
                return
            if owner and (self.index.files[owner.path].has_error or owner.has_directive or owner.is_partial):
                return

    def _caller(self, symbol: Symbol) -> Iterator[FactAnswer]:
        if symbol.owner or symbol.kind != "function" or len(self.index.by_name[symbol.name]) != 1:
            return
        scopes = [] if self._is_mentioned_in_invalid_file(symbol) else self.index.callers.get(symbol.name, [])
        functions = [s for s in scopes if s.kind == "function" and s is not symbol]
        verified_caller = next(
            (s for s in functions if self._is_code(s) and not s.is_local and self._has_call_to(s, symbol)), None
        )
        if verified_caller:
            call_lines = self._find_line(
                symbol.name, verified_caller.path, verified_caller.name_line, verified_caller.end_line
            )
            names = [verified_caller.local_name, *(function.name for function in functions)]
            yield FactAnswer(list(dict.fromkeys(names)), [_get_name_line(verified_caller), *call_lines])

    def _callee(self, symbol: Symbol) -> Iterator[FactAnswer]:
        called_names = {call.lstrip(".") for call in symbol.calls} - {symbol.name}
        names = sorted(name for name in called_names if name in self.index.by_name)
        for name in names if symbol.kind == "function" else []:
            target = self.index.resolve_name(name, symbol.path, symbol) if name in symbol.calls else None
            if target and target.kind == "function":
                call_lines = self._find_line(name, symbol.path, symbol.name_line, symbol.end_line)
                yield FactAnswer(list(dict.fromkeys([name, *names])), [_get_name_line(symbol), *call_lines])
                return

    def _constant(self, symbol: Symbol) -> Iterator[FactAnswer]:
        value = symbol.value or ""
        is_literal = len(value) <= MAX_VALUE_CHARS and _LITERAL.fullmatch(value) and "\n" not in value
        # In Python, the definition itself is a binding.
        max_binding_count = 1 if symbol.path.endswith(".py") else 0
        # In languages with global names, the parser records the values of constants only.
        is_constant = symbol.name.isupper() or self._has_global_names(symbol)
        if is_constant and is_literal and self._binding_counts[symbol.path, symbol.name] <= max_binding_count:
            yield FactAnswer(get_accepted_literals(value), _get_body_lines(symbol))

    def _decorators(self, symbol: Symbol) -> Iterator[FactAnswer]:
        names = [_get_last_component(decorator) for decorator in symbol.decorators]
        if names and all(name.isidentifier() for name in names):
            yield FactAnswer(
                names,
                [(symbol.path, line_number) for line_number in range(symbol.start_line, symbol.name_line + 1)],
                "set",
            )

    def _tests(self, symbol: Symbol) -> Iterator[FactAnswer]:
        paths, paths_by_symbol = ([], {}) if symbol.owner else self._get_test_paths(symbol.name)
        if verified_path := paths_by_symbol.get(symbol):
            yield FactAnswer(list(dict.fromkeys([verified_path, *paths])), self._find_line(symbol.name, verified_path))

    def _message(self, symbol: Symbol) -> Iterator[FactAnswer]:
        for text, line in self._extract_error_messages(symbol).items() if symbol.kind == "function" else ():
            message_index = bisect_left(self._error_messages, text)
            is_unique = (
                sum(other.startswith(text) for other in self._error_messages[message_index : message_index + 2]) == 1
            )
            if is_unique and len(text.split()) >= 4 and symbol.name.strip("_").lower() not in text.lower():
                yield FactAnswer([symbol.name], [_get_name_line(symbol), line], detail=text)

    def _base_file(self, symbol: Symbol) -> Iterator[FactAnswer]:
        if len(symbol.bases) == 1 and (parent := self._resolve_bases(symbol)[0]):
            yield FactAnswer([parent.path], [*self._get_header_lines(symbol), _get_name_line(parent)])

    def _error_base(self, symbol: Symbol) -> Iterator[FactAnswer]:
        for raised in self._raises(symbol):
            error = self.index.resolve_name(raised.answer, symbol.path, symbol)
            if error and len(error.bases) == 1:
                yield from (
                    FactAnswer(base.accepted, [*raised.evidence_lines, *base.evidence_lines])
                    for base in self._base(error)
                )

    def _extract_error_messages(self, symbol: Symbol) -> dict[str, Line]:
        """Return the prefix and the line of each error message that `symbol` raises outside its nested scopes."""
        if not symbol.raises:
            return {}
        lines = self.index.corpus.documents[symbol.path].lines
        nested_lines = {line for child in symbol.children for line in _get_body_lines(child)}
        direct_lines = (line for line in _get_body_lines(symbol) if line not in nested_lines)
        matches = (
            (_ERROR_MESSAGE.match(" ".join(lines[line_number - 1 : line_number + 1])), (path, line_number))
            for path, line_number in direct_lines
            if lines[line_number - 1].strip()
        )
        return {match[2]: line for match, line in matches if match and match[1] in symbol.raises}

    def _iter_member_lists(self, symbol: Symbol, kind: str) -> Iterator[FactAnswer]:
        children = self.index.members.get((symbol.path, symbol.local_name), [])
        # An out-of-class definition repeats a member, whose declaration has the visibility.
        children = [child for child in children if child.parent or not self._has_global_names(symbol)]
        members = [child for child in children if child.kind == kind and not child.is_associated]
        is_ecmascript = "ecmascript" in self.index.files[symbol.path].language.queries
        public_members = [
            member
            for member in members
            if member.is_declared_public and not (is_ecmascript and member.name == "constructor")
        ]
        names = list(dict.fromkeys(member.name for member in public_members))
        # In ECMAScript, such a member is public by the language's rule and private by convention.
        is_ambiguous = is_ecmascript and any(name.startswith("_") for name in names)
        if 0 < len(names) <= MAX_LIST_ITEMS and not is_ambiguous and not self._has_unlisted_member(symbol, kind):
            yield FactAnswer(names, [_get_name_line(symbol), *map(_get_name_line, public_members)], "set")

    def _has_unlisted_member(self, symbol: Symbol, kind: str) -> bool:
        """Return whether a type has a public member of `kind` that is no symbol, as in Python's `a, b = 1, 2`."""
        bound_names = symbol.bindings if kind == "variable" and symbol.path.endswith((".py", ".pyi")) else ()
        return kind in symbol.unlisted_kinds or any(
            not name.startswith("_") and (symbol.path, symbol.local_name, name) not in self.index.definitions
            for name in bound_names
        )

    def _get_header_lines(self, symbol: Symbol) -> list[Line]:
        lines, depth = self.index.corpus.documents[symbol.path].lines, 0
        for line_number in range(symbol.name_line, symbol.end_line + 1):
            depth += lines[line_number - 1].count("(") - lines[line_number - 1].count(")")
            if depth <= 0:
                return [
                    (symbol.path, header_line_number) for header_line_number in range(symbol.name_line, line_number + 1)
                ]
        return _get_body_lines(symbol)

    def _find_line(
        self, word: str, path: str, start_line: int = 1, end_line: int | None = None, pattern: str = ""
    ) -> list[Line]:
        """Return the first line in the range that has `word` and matches `pattern`, in a list, or an empty list."""
        lines, line_numbers = self.index.corpus.documents[path].lines, self.index.get_word_lines(path).get(word, [])
        for index in range(bisect_left(line_numbers, start_line), bisect_right(line_numbers, end_line or len(lines))):
            if re.search(pattern, lines[line_numbers[index] - 1]):
                return [(path, line_numbers[index])]
        return []

    def _list_package_paths(self, name: str) -> list[str]:
        return [path for path in self.index.mentions[name] if path.endswith("__init__.py") and path in self.index.files]

    def _list_test_paths(self, name: str) -> tuple[list[str], dict[Symbol | None, str]]:
        """Return the test files that mention `name`, and for each symbol the first in which `name` resolves to it."""
        paths = [path for path in self.index.mentions[name] if self.index.corpus.documents[path].role == "tests"]
        return paths, {
            self.index.resolve_name(name, path): path for path in reversed(paths) if path in self.index.files
        }

    def _is_mentioned_in_invalid_file(self, symbol: Symbol) -> bool:
        """Return whether a file with a syntax error, a macro or an alias may hold an unrecorded use of `symbol`."""
        return symbol.name in self._words_in_invalid_files

    def _resolve_bases(self, symbol: Symbol) -> list[Symbol | None]:
        scope = symbol if self._has_global_names(symbol) else symbol.parent
        resolved_symbols = (self.index.resolve_name(base, symbol.path, scope) for base in symbol.bases)
        return [
            parent if parent and parent is not symbol and parent.kind == "class" else None
            for parent in resolved_symbols
        ]

    def _has_call_to(self, caller: Symbol, target: Symbol) -> bool:
        if caller.is_ambiguous or caller.has_directive:
            return False
        return target.name in caller.calls and self.index.resolve_name(target.name, caller.path, caller) is target

    def _has_global_names(self, symbol: Symbol) -> bool:
        return self.index.files[symbol.path].language.has_global_names

    def _is_partial(self, symbol: Symbol) -> bool:
        """Return whether `symbol` is declared partial, or is a Ruby class that may be reopened in the corpus."""
        is_ruby_class = symbol.kind == "class" and symbol.path.endswith(".rb")
        return symbol.is_partial or (is_ruby_class and self._ruby_body_counts[symbol.name] > 1)

    @cached_property
    def _ruby_body_counts(self) -> Counter[str]:
        """The number of class and module bodies with each name, outside the tests."""
        files = (file for file in self.index.files.values() if file.language.name == "ruby")
        symbols = (symbol for file in files for symbol in file.symbols if self._is_code(symbol))
        return Counter(symbol.name for symbol in symbols if symbol.kind in ("class", "container"))

    def _is_code(self, symbol: Symbol) -> bool:
        return self.index.corpus.documents[symbol.path].role == "code"

    @cached_property
    def _words_in_invalid_files(self) -> set[str]:
        paths = (path for path, file in self.index.files.items() if file.has_error)
        words = {word for path in paths for word in WORD.findall(self.index.corpus.documents[path].text)}
        return words.union(*(file.opaque_words for file in self.index.files.values()))

    @cached_property
    def _binding_counts(self) -> Counter[tuple[str, str]]:
        """How often each upper-case name is bound in any scope of a file, by path and name."""
        counts = Counter()
        for path, file in self.index.files.items():
            for scope in (file.module_scope, *file.symbols):
                counts.update({(path, name): count for name, count in scope.bindings.items() if name.isupper()})
        return counts

    @cached_property
    def _summary_counts(self) -> Counter[str]:
        return Counter(_get_docstring_summary(symbol) for symbols in self.index.by_name.values() for symbol in symbols)

    @cached_property
    def _error_messages(self) -> list[str]:
        """All error message prefixes, sorted so that those with a common prefix are adjacent."""
        return sorted(
            text for file in self.index.files.values() for s in file.symbols for text in self._extract_error_messages(s)
        )

    @cached_property
    def _subclasses_by_base_name(self) -> dict[str, list[Symbol]]:
        subclasses = defaultdict(list)
        for file in self.index.files.values():
            for symbol in filter(self._is_code, file.symbols):
                for base in symbol.bases:
                    subclasses[_get_last_component(base)].append(symbol)
        return subclasses

    @cached_property
    def _aliased_names(self) -> set[str]:
        return {item.name for file in self.index.files.values() for item in file.imports if item.alias != item.name}


def _get_name_line(symbol: Symbol) -> Line:
    return symbol.path, symbol.name_line


def _get_body_lines(symbol: Symbol) -> list[Line]:
    return [(symbol.path, line_number) for line_number in range(symbol.name_line, symbol.end_line + 1)]


def _has_same_parameters(method: Symbol, inherited_methods: Sequence[Symbol]) -> bool:
    """Return whether all of `inherited_methods` have the parameter names and types of `method`."""
    signatures = {(tuple(symbol.parameters), symbol.parameter_types) for symbol in (method, *inherited_methods)}
    return len(signatures) == 1


def _get_last_component(qualified_name: str) -> str:
    return qualified_name.split(".")[-1].strip()


def _is_enum(symbol: Symbol) -> bool:
    return symbol.kind == "enum" or any(_get_last_component(base) in _ENUM_BASES for base in symbol.bases)


def get_accepted_literals(value: str) -> list[str]:
    """Return the accepted spellings of the literal `value`. A simple string is also accepted without its quotes."""
    quoted_match = re.fullmatch(r"""(["'])(\w[\w./-]+)\1""", value)
    return [value, quoted_match[2]] if quoted_match else [value]


def _get_docstring_summary(symbol: Symbol) -> str:
    paragraph = " ".join(re.split(r"\n\s*\n|(?:^|\n)\s*(?:[@:]\w|Args:)", symbol.doc)[0].split())
    return re.split(r"(?<=\w\w\.) (?=[A-Z])", paragraph)[0]
