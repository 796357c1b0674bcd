"""Parsers for the types of a short answer. Each returns a canonical value, or None if the text is not one value."""

import posixpath
import re
from decimal import Decimal
from itertools import pairwise

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_TOKEN = re.compile(rf"(?:[rbu]?)(?:{_STRING})|[\w$]+|[=-]>|\S")
_NUMBER = re.compile(r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,4})?")
_RADIX_NUMBER = re.compile(r"[+-]?0(?:x[\da-f]{1,32}|o[0-7]{1,32}|b[01]{1,64})", re.IGNORECASE)
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}
_CONSTANTS = ("none", "true", "false", "null", "nil", "undefined")
_PATH = re.compile(r"([\w./@+~$\[\]-]+?)(?::\d+(?:[:-]\d+)?|#L\d+(?:-L?\d+)?)?")
_IDENTIFIER = r"(?:[^\W\d]|\$)[\w$]*+"
_KEYWORD = r"(?:(?:async )?(?:def|function|fn)|func|class|interface|raise|throw new) "
_GREP_HIT = re.compile(rf"(\S+?):\d+: *({_KEYWORD}.*?):?")
_NAME = re.compile(rf"(?:{_KEYWORD})?@?({_IDENTIFIER}(?:(?:\.|::|#){_IDENTIFIER})*+)(\(.*\)|\[.*\]|<.*>)?", re.DOTALL)
_PARAMETER = re.compile(rf"(?:\*\*?|\.\.\.)?({_IDENTIFIER})(?:\??\s*[:=](?!:)(.+))?", re.DOTALL)
_ENCLOSED_LIST = re.compile(rf"(?:(?:{_KEYWORD})?[\w$.]+)?\((.*)\)(?:\s*(?:->|:)[^,]*)?|\[(.*)\]|\{{(.*)\}}", re.DOTALL)
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d+[.)])[ \t]+", re.MULTILINE)
_LIST_TOKEN = re.compile(rf"{_STRING}|[=-]>|(?<=\s)and(?=\s)|.", re.DOTALL)

type Name = tuple[str, ...]
"""The components of a qualified name."""


def strip_quotes(text: str) -> str:
    return text[1:-1] if re.fullmatch(_STRING, text) else text


def parse_path(text: str) -> str | None:
    """Return the normalized POSIX path in `text`, without a line number, or the definition that grep shows after it."""
    if (grep_hit := _GREP_HIT.fullmatch(text)) and parse_name(grep_hit[2]):
        text = grep_hit[1]
    match = _PATH.fullmatch(strip_quotes(text).replace("\\", "/"))
    return posixpath.normpath(match[1]) if match else None


def parse_number(text: str) -> Decimal | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    if text.lower() in _NUMBER_WORDS:
        return Decimal(_NUMBER_WORDS.index(text.lower()))
    if _RADIX_NUMBER.fullmatch(text):
        return Decimal(int(text, 0))
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None


def parse_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(strip_quotes(text).lower())


def parse_literal(text: str) -> Decimal | tuple[str, ...] | None:
    """Return a number, or the tokens of an expression with one quote style and lower-case constants."""
    if not text.isalpha() and (number := parse_number(text)) is not None:
        return number
    if not is_expression(text):
        return None
    return tuple(
        f'"{token[1:-1]}"' if token != strip_quotes(token) else token.lower() if token.lower() in _CONSTANTS else token
        for token in _TOKEN.findall(text)
    )


def is_expression(text: str) -> bool:
    """Return whether `text` has tokens and no two adjacent operands, which distinguishes code from a sentence."""
    is_operand = [token != "new" and re.match(r"""[\w$]|["'].""", token) is not None for token in _TOKEN.findall(text)]
    return bool(is_operand) and not any(map(all, pairwise(is_operand)))


def parse_name(text: str) -> Name | None:
    """Return the name in `text`, without a leading keyword such as `def` or `raise`, or trailing arguments."""
    match = _NAME.fullmatch(strip_quotes(text))
    if match is None or (match[2] and not _is_argument_list(match[2])):
        return None
    return tuple(re.split(r"\.|::|#", match[1]))


def parse_list(text: str, is_signature: bool = False) -> list[Name] | None:
    """Return the names in a comma-separated list, a bulleted list or a bracketed list.

    With `is_signature`, `text` may be a function header, whose annotations and defaults are ignored.
    """
    enclosed = _ENCLOSED_LIST.fullmatch(text)
    if enclosed and (is_signature or text[0] in "([{"):
        inner_text = enclosed[1] or enclosed[2] or enclosed[3] or ""
        has_trailing_words = enclosed[1] is not None and not is_expression(text[enclosed.end(1) :])
        if _split_items(inner_text) is not None and not has_trailing_words:
            text = inner_text
    names = []
    for item in _split_items(_BULLET.sub("", text)) or ():
        parameter = _PARAMETER.fullmatch(item) if is_signature else None
        if parameter and (parameter[2] is None or is_expression(parameter[2])):
            names.append((parameter[1],))
        elif name := parse_name(item):
            names.append(name)
        elif not (is_signature and item in ("*", "/")):
            return None
    return names or None


def parse_text(text: str) -> str:
    """Return `text` in lower case, without a leading "only" or article. Options such as `-V` keep their case."""
    words = [word if word.startswith("-") else word.casefold() for word in strip_quotes(text).split()]
    return re.sub(r"^(?:only )?(?:an? |the )?", "", " ".join(words))


def _is_argument_list(text: str) -> bool:
    return is_expression(text) and _split_items(text[1:-1]) is not None


def _split_items(text: str) -> list[str] | None:
    """Split `text` at commas, line breaks and `and` outside brackets. Return None if its brackets are unbalanced."""
    items: list[list[str]] = [[]]
    depth = 0
    for token in _LIST_TOKEN.findall(text):
        if token in ("(", "[", "{", "<"):
            depth += 1
        elif token in (")", "]", "}", ">"):
            depth -= 1
        if depth < 0:
            return None
        if depth == 0 and token in (",", "\n", "and"):
            items.append([])
        else:
            items[-1].append(token)
    return None if depth else [item for tokens in items if (item := "".join(tokens).strip())]
