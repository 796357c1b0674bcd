"""The languages with symbol extraction. To add one, add an entry to LANGUAGES and a query file to `queries/`."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import tree_sitter

from . import visibility
from .comments import CommentSyntax
from .syntax import c_family, csharp, kotlin, ruby
from .syntax.python import get_supported_ranges

if TYPE_CHECKING:
    from .parser import Symbol

QUERY_DIRECTORY = Path(__file__).parent / "queries"


class DefinitionPatterns(NamedTuple):
    """The grep patterns with which scripted episodes find the definition of NAME."""

    any_definition: str
    fallback: str
    type: str
    function: str
    member: str = ""
    """Set only if class members have a different syntax from other definitions."""
    base: str = r"(?:\(|extends )(?:\w+\.)*(\w+)"
    """Not a grep pattern: group 1 is the base class in the header of a type."""
    subclass: str = r"class \w+.*\bNAME\b"


@dataclass(frozen=True)
class Language:
    name: str
    suffixes: tuple[str, ...]
    grammar: str
    """`module:function` in the grammar's wheel."""
    queries: tuple[str, ...]
    is_public: Callable[[tree_sitter.Node, str], bool]
    """Takes a definition's node and name."""
    definition_patterns: DefinitionPatterns
    entry_stem: str | None = None
    """The stem of the file that an import of its directory resolves to."""
    raise_pattern: str = r"\w+\s+(?:new\s+)?(?:\w+\.)*(_*[A-Z]\w*[a-z]\w*)\s*(?:[(<;]|from\b|$)"
    """Matches a `@raise` capture that provably names a class, which is group 1."""
    complete_symbol: Callable[["Symbol", tree_sitter.Node], bool] | None = None
    """Sets the fields that the query can't capture, and returns whether the node is a symbol."""
    comment_syntax: CommentSyntax | None = None
    """None if doc comments are read from the syntax tree."""
    has_global_names: bool = False
    """Whether a file can use another file's definitions without importing each by name."""

    @property
    def is_c_family(self) -> bool:
        return self.name in ("c", "cpp")


# A line that ends in a semicolon is an overload or a call.
_SCRIPT_SEARCHES = DefinitionPatterns(
    r"(function|class|interface) NAME\b.*[^;]$", r"(^\s+|(const|enum|type|\*) )(\w+ )*NAME\b",
    r"(class|interface) NAME\b", r"function NAME\b.*[^;]$", r"^\s+(\w+ )*NAME[<(].*[{(]$",
)  # fmt: skip
_SCRIPT = (visibility.is_public_in_typescript, _SCRIPT_SEARCHES, "index")
_JAVA_TYPE, _JAVA_METHOD = r"(class|interface|enum|record) NAME\b", r"\w[>\]]* NAME\(.*[{,(]$"
_TYPESCRIPT = ("ecmascript", "typescript")
_BASE_AFTER_COLON = r"[^:]: *(?:(?:public|protected|private|virtual) )*(?:\w+(?:\.|::))*(\w+)"
_C_TYPE = r"(class|struct|union|enum) (\w+( |::))*NAME( final)?( *:[^:].*| *\{.*)?$"
_C_FUNCTION = r"^(\w[^=(]*\W|\s+\w[^=(.]*[\w>*&] [*&]*)?NAME\(.*([^;]|= 0;|\};)$"
_C_OTHER = r"[\w*&>}] [*& ]*NAME\b *[=;[]|(^|[{,])\s*NAME( =|,|$)|\(\*NAME\)|\w [*&]*NAME\("
_C_SEARCHES = DefinitionPatterns(
    rf"{_C_TYPE}|{_C_FUNCTION}|define NAME\b", _C_OTHER, _C_TYPE, _C_FUNCTION,
    base=_BASE_AFTER_COLON, subclass=r"(class|struct) .*:.*\bNAME\b",
)  # fmt: skip
_C_COMMENTS = CommentSyntax(r"//(?![/!]<)[/!]?", r"/\*(?![*!]<)[*!]?")
_CSHARP_TYPE = r"(class|struct|interface|enum|record) NAME\b"
_CSHARP_METHOD = r"^\s*(\w+ )*[\w.]+(<.*>)?[\[\]?]* NAME(<.*>)?\((.*([^;]|=>.*))?$|abstract .* NAME[<(]"
_KOTLIN_TYPE, _KOTLIN_FUNCTION = r"(class|interface|object) NAME\b", r"fun (.*[ .])?NAME\(|class NAME[<(]"
_RUBY_TYPE, _RUBY_METHOD = r"(class|module) (\w+::)*NAME\b", r"def (self\.)?NAME(\W|$)"
LANGUAGES = (
    Language("python", (".py", ".pyi"), "tree_sitter_python:language", ("python",), visibility.is_public_in_python,
             DefinitionPatterns(r"(def|class) NAME\b", r"^ *NAME *[:=]", r"class NAME\b", r"def NAME\b"), "__init__"),
    Language("typescript", (".ts", ".mts", ".cts"), "tree_sitter_typescript:language_typescript",
             _TYPESCRIPT, *_SCRIPT),
    Language("tsx", (".tsx",), "tree_sitter_typescript:language_tsx", _TYPESCRIPT, *_SCRIPT),
    Language("javascript", (".js", ".jsx", ".mjs", ".cjs"), "tree_sitter_javascript:language",
             ("ecmascript", "javascript"), visibility.is_public_in_javascript, _SCRIPT_SEARCHES, "index"),
    Language("go", (".go",), "tree_sitter_go:language", ("go",), visibility.is_public_in_go,
             DefinitionPatterns(r"^(func|type)( \(.*\))? NAME\b", r"\bNAME\b.*=|^\tNAME +[\w*[]", r"^type NAME\b",
                                r"^func( \(.*\))? NAME\b")),
    Language("rust", (".rs",), "tree_sitter_rust:language", ("rust",), visibility.is_public_in_rust,
             DefinitionPatterns(r"(fn|struct|enum|trait) NAME\b", r"\bNAME:|^\s+NAME\b[(,]?.*[,{]$",
                                r"(struct|enum|trait) NAME\b",
                                r"fn NAME\b")),
    Language("java", (".java",), "tree_sitter_java:language", ("java",), visibility.is_public_in_java,
             DefinitionPatterns(_JAVA_TYPE, r"\w[>\]]* NAME\b.*[{,(;]$", _JAVA_TYPE, _JAVA_METHOD, _JAVA_METHOD)),
    Language("c", (".c", ".h"), "tree_sitter_c:language", ("c",), visibility.is_public_in_c, _C_SEARCHES,
             complete_symbol=c_family.complete_symbol, comment_syntax=_C_COMMENTS, has_global_names=True),
    Language("cpp", (".cpp", ".cc", ".cxx", ".hpp", ".hh", ".hxx"), "tree_sitter_cpp:language", ("c", "cpp"),
             visibility.is_public_in_c, _C_SEARCHES,
             raise_pattern=r"throw\s+(?:\w*::)*(?!(?i:make|create|get|to_|new))"
                           r"((?<=std::)(?:invalid_argument|out_of_range|bad_\w+)|\w*(?:[Ee]rror|[Ee]xception))\s*[({]",
             complete_symbol=c_family.complete_symbol, comment_syntax=_C_COMMENTS, has_global_names=True),
    Language("csharp", (".cs",), "tree_sitter_c_sharp:language", ("csharp",), visibility.is_public_in_csharp,
             DefinitionPatterns(f"{_CSHARP_TYPE}|{_CSHARP_METHOD}", r"[\w>\]?] NAME\b|^\s+NAME\b", _CSHARP_TYPE,
                                _CSHARP_METHOD, base=_BASE_AFTER_COLON, subclass=r"(class|record) .*: NAME\b"),
             raise_pattern=r"throw\s+new\s+(?:\w+[.:]+)*(\w+)\s*[(<{]", complete_symbol=csharp.complete_symbol,
             comment_syntax=CommentSyntax("///", r"/\*\*"), has_global_names=True),
    Language("kotlin", (".kt",), "tree_sitter_kotlin:language", ("kotlin",), visibility.is_public_in_kotlin,
             DefinitionPatterns(f"{_KOTLIN_TYPE}|{_KOTLIN_FUNCTION}", r"(va[lr]|typealias) (.*\.)?NAME\b|^\s+NAME\b",
                                _KOTLIN_TYPE, _KOTLIN_FUNCTION,
                                base=r":\s*(?:\d+:\s*)?(?:\w+\.)*([A-Z]\w*)(?:<.*>)?\(",
                                subclass=r"(:|^) +NAME(<.*>)?\("),
             raise_pattern=r"throw\s+(?:\w+\.)*([A-Z]\w*)\(", complete_symbol=kotlin.complete_symbol,
             comment_syntax=CommentSyntax("(?!)", r"/\*\*"), has_global_names=True),
    Language("ruby", (".rb",), "tree_sitter_ruby:language", ("ruby",), visibility.is_public_in_ruby,
             DefinitionPatterns(f"{_RUBY_TYPE}|{_RUBY_METHOD}", r"\bNAME *=|attr_.*:NAME\b", _RUBY_TYPE, _RUBY_METHOD,
                                base=r"< (?:\w*::)*(\w+)"),
             raise_pattern=r"\w+[ (]+(?:\w*::)*([A-Z]\w*[a-z]\w*)(?:\.new\b|\s*[,)]|$)",
             complete_symbol=ruby.complete_symbol, comment_syntax=CommentSyntax("#(?!!)#?", None),
             has_global_names=True),
)  # fmt: skip
_LANGUAGE_BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes}
_CPP_SYNTAX = re.compile(
    r"^\s*(?:class \w|namespace\b.*[{\w]$|template *<|using \w.*;|(?:public|private):|#include <\w+>)", re.MULTILINE
)


def detect_language(path: str, text: str = "", *, is_cpp_project: bool = False) -> Language | None:
    """Return the language of `path`. A `.h` file is C, unless `is_cpp_project` is set or `text` has C++ syntax."""
    if path.endswith(".h") and (is_cpp_project or _CPP_SYNTAX.search(text)):
        return _LANGUAGE_BY_SUFFIX[".cpp"]
    return _LANGUAGE_BY_SUFFIX.get(PurePosixPath(path).suffix)


@cache
def load_grammar(language: Language) -> tree_sitter.Language:
    module, function = language.grammar.split(":")
    return tree_sitter.Language(getattr(importlib.import_module(module), function)())


@cache
def load_query(language: Language) -> tree_sitter.Query:
    text = "\n".join((QUERY_DIRECTORY / f"{name}.scm").read_text(encoding="utf-8") for name in language.queries)
    return tree_sitter.Query(load_grammar(language), text)


def parse_source(text: str, language: Language) -> tree_sitter.Node:
    parser, source = tree_sitter.Parser(load_grammar(language)), text.encode()
    if language.name == "cpp":
        source = c_family.blank_class_macros(source)
    root = parser.parse(source).root_node
    if root.has_error and language.is_c_family:
        return parser.parse(c_family.blank_unsupported_syntax(source)).root_node
    if root.has_error and language.name == "python":
        parser.included_ranges = get_supported_ranges(text)
        return parser.parse(source).root_node
    return root
