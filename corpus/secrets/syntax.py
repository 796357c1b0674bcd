"""Finds string literals that a program's syntax tree binds to the name of a credential."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from tree_sitter import Node

from ..symbols.languages import Language, parse_source
from .names import SensitiveName, Sensitivity, classify_name, is_secret_value

SYNTAX_LANGUAGES = ("python", "typescript", "tsx", "javascript", "go", "rust", "java")
"""The languages whose node types this module knows. Files in other languages are masked by the text rules."""
SEARCH_BYTES_BEFORE_NAME = 80
SEARCH_BYTES_AFTER_NAME = 400
MAX_BINDING_DEPTH = 12

_STRINGS = {"string", "template_string", "string_literal", "raw_string_literal", "interpreted_string_literal"}
_COMMENTS = {"comment", "line_comment", "block_comment"}
_INTERPOLATIONS = {"interpolation", "template_substitution"}
_ARGUMENT_LISTS = {"argument_list", "arguments", "token_tree", "annotation_argument_list"}
_SEQUENCES = {"list", "tuple", "set", "array", "array_expression", "tuple_expression", "array_initializer",
              "expression_list", "literal_value"}  # fmt: skip
_OPERATIONS = {"binary_expression", "binary_operator", "boolean_operator", "comparison_operator"}
_CONDITIONALS = {"conditional_expression", "ternary_expression"}
_MEMBER_ACCESSES = {"attribute", "member_expression", "field_expression", "method_invocation"}
_WRAPPERS = {"parenthesized_expression", "concatenated_string", "as_expression", "satisfies_expression", "await",
             "cast_expression", "reference_expression", "unary_expression", "literal_element", "jsx_expression",
             "type_conversion_expression", "composite_literal", "closure_expression", "lambda", "try_expression",
             "array_creation_expression", "return_statement", "block", "statement_block", "statement_list",
             "expression_statement", "else_clause", "if_expression"}  # fmt: skip
_TARGET_FIELDS = ("left", "name", "pattern", "key", "field", "property")
_DEFAULT_KEYWORD = re.compile(r"default(_?value)?|fallback|value|initial", re.IGNORECASE)
_CONVERSION = re.compile(
    r"secret(str|bytes|string)|str|string|bytes?|from|some|of|new|field|\w*(or|else|default)|\w*(de|en)code\w*",
    re.IGNORECASE,
)
_LOOKUP = re.compile(r"(get|read|load|fetch|find|lookup|require|has|delete|ask|prompt)", re.IGNORECASE)
_LITERAL = re.compile(r"""\w{0,3}(#*)("{3}|'{3}|["'`])(?P<value>.*)\2\1""", re.DOTALL)
_QUOTED_RUN = re.compile(r"""["'`](?:\\?\n\s*)?(?![,.;)\]]{1,2}\s|[\])]{2})([^\s"'`]{2,})""")
_QUOTED_TOKEN = re.compile(r"""["'`]\s*([\w+/=.:~-]{16,})(?=\s*["'`]|$)""")


class SyntaxTree:
    """Parses `text` on first use. `byte_text` has one character for each of its UTF-8 bytes."""

    def __init__(self, text: str, byte_text: str, language: Language) -> None:
        self._text, self._byte_text, self._language = text, byte_text, language

    @cached_property
    def _root(self) -> Node:
        # The replacement character has the same length in UTF-8 as a lone surrogate, which the parser rejects.
        text = self._text if self._text.isascii() else re.sub(r"[\ud800-\udfff]", "\ufffd", self._text)
        return parse_source(text, self._language)

    def find_bound_literals(self, names: Sequence[SensitiveName]) -> Iterator[tuple[int, int]]:
        """Yield the content span of each credential literal near one of `names`."""
        offsets = set()
        for name in names:
            start = max(0, name.start - SEARCH_BYTES_BEFORE_NAME)
            pattern = _QUOTED_TOKEN if name.sensitivity == Sensitivity.KEY else _QUOTED_RUN
            for run in pattern.finditer(self._byte_text, start, name.end + SEARCH_BYTES_AFTER_NAME):
                if name.sensitivity == Sensitivity.PASSWORD or is_secret_value(run[1], name.sensitivity):
                    offsets.add(run.start(1))
        for literal in {self._find_text_node(offset, offset + 1) for offset in offsets}:
            if literal and literal.type in _STRINGS and (content := self._match_content(literal)):
                bindings = self._find_bindings(literal)
                if any(is_secret_value(content["value"], sensitivity, name) for name, sensitivity in bindings):
                    yield content.span("value")

    def get_text_kind(self, start: int, end: int) -> str | None:
        """Return `text` or `markup` if the span can be replaced without a change to the syntax, else None."""
        node = self._find_text_node(start, end)
        if node is None:
            return None
        if node.type == "jsx_text":
            return "markup"
        if node.type in _COMMENTS:
            return None if "*/" in self._byte_text[start : end + 1] else "text"
        content = self._match_content(node)
        if not content or start < content.start("value") or end > content.end("value"):
            return None
        interpolations = (child for child in node.children if child.type in _INTERPOLATIONS)
        return None if any(child.start_byte < end and start < child.end_byte for child in interpolations) else "text"

    def is_unparsed(self, start: int, end: int) -> bool:
        """Return whether the span is in a region that the grammar could not parse."""
        node = self._root.descendant_for_byte_range(start, end)
        return node is not None and (node.is_error or (node.parent is not None and node.parent.is_error))

    def _find_text_node(self, start: int, end: int) -> Node | None:
        node = self._root.descendant_for_byte_range(start, end)
        for _ in range(4):  # An escape sequence is two levels below its string.
            if node is None or (node.is_named and node.type in (*_STRINGS, *_COMMENTS, "jsx_text")):
                return node
            node = node.parent
        return None

    def _match_content(self, literal: Node) -> re.Match[str] | None:
        return _LITERAL.fullmatch(self._byte_text, literal.start_byte, literal.end_byte)

    def _get_name(self, node: Node | None) -> str:
        """Return the last name in `node`: `password` for `self.password` and for `config["password"]`."""
        if node is None:
            return ""
        source = self._byte_text[max(node.start_byte, node.end_byte - 200) : node.end_byte]
        names = re.findall(r"[\w.-]+(?: [\w.-]+)*" if node.type in _STRINGS else r"[\w-]+", source)
        is_sentence_or_path = node.type in _STRINGS and (source.count(" ") > 1 or "/" in source)
        return names[-1] if names and not is_sentence_or_path else ""

    def _find_bindings(self, node: Node) -> Iterator[tuple[str, Sensitivity]]:
        """Yield each name that the value of `node` flows to, with a sensitivity that falls at each indirection."""
        limit = Sensitivity.PASSWORD
        for _ in range(MAX_BINDING_DEPTH):
            if (parent := node.parent) is None:
                return
            names: list[tuple[str, Sensitivity]] = []
            is_last = False
            if parent.type in _ARGUMENT_LISTS:
                names, outer_limit = self._get_call_bindings(parent, node)
                yield from ((name, min(classify_name(name), limit, name_limit)) for name, name_limit in names)
                node, limit = parent.parent or parent, min(limit, outer_limit)
                continue
            if parent.type in _OPERATIONS:
                operands = [operand for operand in parent.named_children[:4] if operand != node]
                operator = parent.children[1].type
                is_last = operator in ("==", "===", "!=", "!==")
                if is_last or operator in ("or", "||", "??"):
                    names = [(self._get_name(operand), limit) for operand in operands]
                elif operator == "+":
                    limit = min(limit, Sensitivity.COMPLEX_PASSWORD)
                else:
                    return
            elif parent.type in _SEQUENCES:
                if target := self._find_unpacking_target(parent, node):
                    names, is_last = [(self._get_name(target), limit)], True
                else:
                    limit = min(limit, Sensitivity.COMPLEX_PASSWORD)
                    if (previous := node.prev_named_sibling) and previous.type in _STRINGS:
                        is_pair = parent.named_child_count == 2 or self._get_name(previous).startswith("-")
                        names = [(self._get_name(previous), limit if is_pair else Sensitivity.KEY)]
            elif parent.type in _MEMBER_ACCESSES and node == parent.children[0]:
                if parent.type == "method_invocation":  # "literal".equals(password)
                    names = [(self._get_name(parent.child_by_field_name("arguments")), limit)]
            elif parent.type in ("call", "call_expression") or parent.type in _CONDITIONALS:
                pass
            elif parent.type in _WRAPPERS:
                if parent.type in ("block", "statement_block") and node.type != "return_statement":
                    limit = min(limit, Sensitivity.TOKEN)
            elif target := _get_target(parent, node):
                names = [(self._get_name(target), limit)]
                is_last = _DEFAULT_KEYWORD.fullmatch(names[0][0]) is None
                if not is_last:  # {name: "DB_PASSWORD", value: "literal"}
                    names += [(self._get_name(sibling), limit) for sibling in _find_name_values(parent)]
            else:
                return
            yield from ((name, min(classify_name(name), name_limit)) for name, name_limit in names)
            if is_last:
                return
            node = parent

    def _get_call_bindings(self, arguments: Node, argument: Node) -> tuple[list[tuple[str, Sensitivity]], Sensitivity]:
        """Return the names that a call gives to `argument`, and the limit for the name of the call's result."""
        callee = self._get_name(arguments.prev_named_sibling)
        previous_argument = argument.prev_named_sibling
        if argument.type == "keyword_argument" or previous_argument is not None:
            first_argument = arguments.named_child(0)
            # getenv("DB_PASSWORD", "literal") and option("-p", "--password", default="literal")
            labels = [node for node in (previous_argument, first_argument) if node and node != argument]
            is_default = argument.type == "keyword_argument" or bool(
                re.search(r"(?i)get|env|set|put|str|option|config", callee)
            )
            limit = Sensitivity.PASSWORD if is_default else Sensitivity.COMPLEX_PASSWORD
            names = [
                (self._get_name(label), limit if label.type in _STRINGS else Sensitivity.TOKEN) for label in labels
            ]
            return [*names, (callee, Sensitivity.TOKEN)], limit
        callee_limit = Sensitivity.KEY if _LOOKUP.match(callee) else Sensitivity.COMPLEX_PASSWORD
        if re.fullmatch(r"(set|with)?_?(password|passwd|secret)", callee, re.IGNORECASE):
            callee_limit = Sensitivity.PASSWORD
        result_limit = Sensitivity.PASSWORD if _CONVERSION.fullmatch(callee) else Sensitivity.KEY
        names = [(callee, callee_limit)]
        if re.match(r"equals|unwrap_or|orElse", callee):  # password.equals("literal")
            receiver = self._byte_text[max(0, arguments.start_byte - 120) : arguments.start_byte]
            names += [(name, Sensitivity.PASSWORD) for name in re.findall(r"\w+", receiver)[-2:-1]]
        return names, result_limit

    @staticmethod
    def _find_unpacking_target(sequence: Node, element: Node) -> Node | None:
        """Return the target of `element` in an assignment such as `user, password = "a", "b"`."""
        assignment = sequence.parent
        targets = _get_target(assignment, sequence) if assignment else None
        if not assignment or not targets:
            return None
        if assignment.type in ("const_spec", "var_spec"):
            names = [name for name in assignment.children_by_field_name("name") if name.is_named]
        elif targets.type.endswith(("_pattern", "_list")):
            names = targets.named_children
        else:
            return None
        elements = sequence.named_children
        return names[elements.index(element)] if len(names) == len(elements) else None


def _get_target(parent: Node, value: Node) -> Node | None:
    """Return the node that `parent` binds `value` to: an assignment target, a parameter, a key or a function name."""
    if parent.type == "jsx_attribute":
        return parent.named_child(0)
    if value not in (parent.child_by_field_name(field) for field in ("right", "value", "body")):
        return None
    return next(filter(None, map(parent.child_by_field_name, _TARGET_FIELDS)), None)


def _find_name_values(entry: Node) -> Iterator[Node]:
    """Yield the values of the entries `name` and `key` that precede `entry`."""
    if (sibling := entry.prev_named_sibling) and (value := sibling.child_by_field_name("value")):
        key = _get_target(sibling, value)
        if key and (key.text or b"").strip(b"\"'").lower() in (b"name", b"key", b"env"):
            yield value
