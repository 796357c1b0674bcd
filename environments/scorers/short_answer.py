"""Read the value in a reply's final `Answer:` slot, and compare it with the accepted answers by type."""

import json
import re
from contextlib import suppress
from typing import Any, Literal

from ...corpus.documents import Corpus
from ..task import Task
from .answer_types import (
    Name,
    is_expression,
    parse_boolean,
    parse_list,
    parse_literal,
    parse_name,
    parse_number,
    parse_path,
    parse_text,
    strip_quotes,
)

type AnswerType = Literal["path", "number", "literal", "name", "list", "boolean", "text", "sentence"]

NOT_FOUND = "not found"
MAX_VALUE_CHARS = 2000
MAX_PHRASE_WORDS = 4

_TYPE_BY_KIND: dict[str, AnswerType] = {
    **dict.fromkeys(("location", "base_file", "tests"), "path"),
    **dict.fromkeys(("default", "constant"), "literal"),
    **dict.fromkeys(("raises", "docstring", "message", "import", "overrides", "caller", "callee"), "name"),
}
_JSON_KEY_BY_KIND = {
    "signature": "parameter_names",
    "raises": "exception",
    "default": "default_value",
    **dict.fromkeys(("base", "error_base"), "base_class"),
    **{f"{noun}s": f"{noun}_names" for noun in ("method", "field", "member", "decorator")},
    "subclasses": "subclass_names",
}
_JSON_KEY_BY_TYPE = {"path": "file_path", "number": "number", "name": "name", "list": "names", "text": "term"}
_ABSENT_VALUES = (NOT_FOUND, "none", "does not exist", "no such thing")
_SLOT = re.compile(
    r"(?:^[ #>]{0,8}|(?<=[.!] ))(\*\*)?(?:the )?(?:final )?answer(?:\*\*)?(?: is\b:?|:)(?(1)(?:\*\*(?=\s))?)",
    re.IGNORECASE | re.MULTILINE,
)
_JSON_SLOT = re.compile(r'\[?\s*\{\s*"(\w+)"\s*:(.*)\}\s*\]?', re.DOTALL)
_FENCE = re.compile(r"```(?:[\w+-]*\n)?(.*?)```", re.DOTALL)
_ASSIGNMENT = re.compile(r"(\w+)\??\s*(?::([^=]+))?=(?![=>])\s*(.+)", re.DOTALL)
_ITEM_SEPARATOR = re.compile(r",\s*(?:and )?|\n| and ")
_SENTENCE_END = re.compile(r"\s\S+\s+\S*[\w`)][.!?]\Z|[\u3002\uff0c]")
_ORDERED_QUESTION = re.compile(r"\b(order|sequence|signature|param|arg)", re.IGNORECASE)


def format_answer(value: str, explanation: str = "") -> str:
    """Return a reply that has `value` in its slot."""
    return f"{explanation}\nAnswer: {value}".lstrip()


def has_short_answer(task: Task) -> bool:
    has_gold_value = task.match == "absent" or (bool(task.accepted) and task.match in ("any", "set", "sequence"))
    return has_gold_value and not task.rubric and not task.relevant


def get_answer_type(task: Task) -> AnswerType:
    """Return the type that `task.match` or `task.kind` implies, or else the type of the first accepted answer."""
    if task.match != "any":
        is_name_list = task.match != "absent" and all(map(parse_name, task.accepted))
        return "list" if is_name_list else "text"
    inferred_types: list[AnswerType] = [_infer_type(answer) for answer in task.accepted]
    if task.kind in _TYPE_BY_KIND and (task.fact or "sentence" not in inferred_types):
        return _TYPE_BY_KIND[task.kind]
    return "sentence" if "sentence" in inferred_types else inferred_types[0]


def get_json_key(task: Task) -> str:
    """Return the key under which a follow-up turn asks for the value."""
    return _JSON_KEY_BY_KIND.get(task.kind) or _JSON_KEY_BY_TYPE.get(get_answer_type(task), "value")


def has_value(task: Task, reply: str) -> bool:
    """Return whether the slot of `reply`, or else all of it, is one value of the type that `task` asks for."""
    text, has_slot = _extract_value(task, reply)
    if len(text) > MAX_VALUE_CHARS:
        return False
    if parse_text(text) == NOT_FOUND or match_short_answer(task, reply):
        return True
    answer_type = get_answer_type(task)
    if answer_type == "text":
        return 0 < len(text.split()) <= (MAX_PHRASE_WORDS if has_slot else 1)
    return _parse_value(task, answer_type, text) is not None


def match_short_answer(task: Task, reply: str, corpus: Corpus | None = None) -> bool:
    """Return whether the slot of `reply`, or else all of it, equals an accepted answer.

    With `corpus`, a path or a qualified name may start with the name of the corpus.
    """
    text, _ = _extract_value(task, reply)
    if not text or len(text) > MAX_VALUE_CHARS:
        return False
    if task.match == "absent":
        return parse_text(text) in _ABSENT_VALUES
    answer_type = get_answer_type(task)
    if task.match != "any" and answer_type == "text":
        order_items = list if task.match == "sequence" else sorted
        items, expected_items = (
            order_items(map(parse_text, _ITEM_SEPARATOR.split(value.strip("[]"))))
            for value in (text, ", ".join(task.accepted))
        )
        return items == expected_items
    accepted = task.accepted if task.match == "any" else [", ".join(task.accepted)]
    for expected in map(_strip_markup, accepted):
        # A user's alternatives can differ in type, as in ["0", "no limit"].
        is_inferred = task.match == "any" and task.kind not in _TYPE_BY_KIND
        expected_type = _infer_type(expected) if is_inferred else answer_type
        if text == expected or _match_value(task, expected_type, text, expected, corpus):
            return True
    return False


def resolve_path(text: str, corpus: Corpus | None) -> str | None:
    """Return the path in `text` relative to the root of `corpus`, whose name it may start with."""
    path = parse_path(text)
    if path is None or corpus is None or path in corpus.documents:
        return path
    return path.removeprefix(f"{corpus.name}/")


def _extract_value(task: Task, reply: str) -> tuple[str, bool]:
    """Return the text in the last slot of `reply`, or else all of it, and whether there is a slot."""
    markers = list(_SLOT.finditer(reply))
    text = reply[markers[-1].end() :].strip() if markers else reply
    if markers and markers[-1][0].count("**") == 1:
        text = re.sub(r"\*\*\.?$", "", text)
    text = _strip_markup(text)
    if get_answer_type(task) == "list" and (names := _read_json_names(task, text)):
        return ", ".join(names), True
    json_slot = _JSON_SLOT.fullmatch(text)
    if json_slot and json_slot[1] in (get_json_key(task), "answer", "value") and text not in task.accepted:
        return _decode_json_value(task, json_slot[2].strip()), True
    return text, bool(markers)


def _read_json_names(task: Task, text: str) -> list[str] | None:
    """Return the names in `[{"name": "A"}]` or `{"A": "A"}`, which may be under one key that the question mentions."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    wrapper_keys = {get_json_key(task), *re.findall(r"\w+", task.question)}
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= wrapper_keys:
        (value,) = value.values()
    if isinstance(value, dict) and all(key == item for key, item in value.items()):
        return list(value)
    if isinstance(value, list) and all(isinstance(item, dict) and list(item) == ["name"] for item in value):
        return [str(item["name"]) for item in value]
    return None


def _decode_json_value(task: Task, text: str) -> str:
    """Return the content of a JSON string, or else `text`, in which `null` stands for Python's None."""
    if text == "null" and "None" in task.accepted:
        return "None"
    with suppress(ValueError):
        if text.startswith('"'):
            return _strip_markup(json.loads(text).removeprefix("Answer:")) or text
    return text


def _strip_markup(text: str) -> str:
    """Remove Markdown code and bold markers, typographic quotes and one final period."""
    text = text.translate(str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ", "\r")).strip()
    if fence := _FENCE.fullmatch(text):
        text = fence[1]
    text = re.sub(r"\*\*([^*\n,]+)\*\*(?!\w)", r"\1", text.replace("`", ""))
    return re.sub(r"(?<=[^.])[.!]\Z", "", text.strip())


def _infer_type(raw_answer: str) -> AnswerType:
    answer = _strip_markup(raw_answer)
    if parse_boolean(answer) is not None:
        return "boolean"
    # Versions such as 3.10 and codes such as 007 differ from the numbers that they spell.
    if parse_number(answer) is not None:
        return "text" if re.fullmatch(r"0\d+|[1-9]\d*\.[1-9]0", answer) else "number"
    if answer in ("None", "null", "nil", "undefined") or (answer.startswith(tuple("\"'([{")) and is_expression(answer)):
        return "literal"
    if parse_path(answer) and re.search(r"[a-z.]/|\w\.(?:[a-z]{1,4}|ipynb)$", answer):
        return "path"
    if parse_name(answer) and " " not in answer and not re.search(r"[(\[<].*\w", answer):
        return "text" if answer.isalpha() and answer.islower() else "name"
    if "," in answer and parse_list(answer):
        return "list"
    is_phrase = len(answer.split()) <= MAX_PHRASE_WORDS and "\n" not in answer and not _SENTENCE_END.search(raw_answer)
    return "text" if is_phrase else "sentence"


def _parse_value(task: Task, answer_type: AnswerType, text: str) -> Any:
    match answer_type:
        case "path":
            return parse_path(text)
        case "number":
            return parse_number(strip_quotes(_strip_assignment(task, text)))
        case "literal":
            value = _strip_assignment(task, text)
            return None if _ASSIGNMENT.fullmatch(value) else parse_literal(value)
        case "name":
            return parse_name(text)
        case "list":
            return _parse_names(task, text)
        case "boolean":
            return parse_boolean(_strip_assignment(task, text))
        case _:
            return parse_text(text)


def _strip_assignment(task: Task, text: str) -> str:
    """Return the value of `NAME = VALUE` if the question mentions NAME, or else `text`."""
    match = _ASSIGNMENT.fullmatch(text)
    if match and match[1] in re.findall(r"\w+", task.question) and (match[2] is None or is_expression(match[2])):
        return match[3]
    return text


def _parse_names(task: Task, text: str) -> list[Name] | None:
    is_signature = _is_ordered(task)
    names = parse_list(text, is_signature)
    receivers = {("self",), ("cls",)} - {(name,) for name in task.accepted}
    return names[1:] if is_signature and names and len(names) > 1 and names[0] in receivers else names


def _is_ordered(task: Task) -> bool:
    return task.match == "sequence" or (task.match == "any" and _ORDERED_QUESTION.search(task.question) is not None)


def _match_value(task: Task, answer_type: AnswerType, text: str, expected_text: str, corpus: Corpus | None) -> bool:
    value, expected = _parse_value(task, answer_type, text), _parse_value(task, answer_type, expected_text)
    if answer_type == "literal" and text == strip_quotes(expected_text):
        # The quotes of a string are optional, unless its text is also a number or a constant.
        return _infer_type(text) not in ("number", "boolean", "literal")
    if value is None or expected is None:
        return False
    match answer_type:
        case "path":
            return resolve_path(text, corpus) == resolve_path(expected_text, corpus)
        case "name":
            return _match_name(task, value, expected, corpus)
        case "list":
            if not _is_ordered(task):
                value, expected = (sorted(names, key=lambda name: name[-1].lower()) for names in (value, expected))
            return len(value) == len(expected) and all(
                _match_name(task, *pair, corpus) for pair in zip(value, expected, strict=True)
            )
        case _:
            return value == expected


def _match_name(task: Task, name: Name, expected: Name, corpus: Corpus | None) -> bool:
    """Return whether `name` is `expected`, with at most qualifiers that contradict nothing known about it."""
    is_generated_kind = task.match != "any" or task.kind in _TYPE_BY_KIND
    if not is_generated_kind and not re.search(r"_|^[a-z]+[A-Z]", expected[-1]):
        # A user's answer such as TCP or GitHub is a word rather than an identifier.
        name, expected = (tuple(map(str.casefold, parts)) for parts in (name, expected))
    if corpus and name[0] == corpus.name and len(name) > len(expected):
        name = name[1:]
    if name == expected:
        return True
    if task.kind == "import" or name[-len(expected) :] != expected:
        return False
    known_names = (tuple(text.split(".")) for text in (task.symbol, *task.accepted))
    qualified_names = [known for known in known_names if len(known) > len(expected) and known[-1] == name[-1]]
    if task.kind in ("docstring", "message", "caller") and qualified_names:
        return any(set(name) <= set(known) for known in qualified_names)
    return True
