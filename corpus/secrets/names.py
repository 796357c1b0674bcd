"""Decides whether a name denotes a credential, and whether a value bound to that name is one."""

import math
import re
import string
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

MAX_NAME_CHARS = 80
MAX_CLASSIFIED_VALUE_CHARS = 200
MAX_WORD_SHARE_OF_RANDOM_TEXT = 0.62
MIN_LOG_ODDS_OF_RANDOM_TEXT = 3.0
UPPERCASE_SHARE_OF_CAMEL_CASE = 0.15


class Sensitivity(IntEnum):
    """The criterion for masking a value bound to a name. Each level includes the lower ones."""

    NONE = 0
    KEY = 1
    """16 or more random characters."""
    TOKEN = 2
    """8 or more random characters, 12 or more with a digit, or a passphrase."""
    COMPLEX_PASSWORD = 3
    """6 or more characters that are not just words, or a passphrase."""
    PASSWORD = 4
    """Every value except a placeholder or a message."""


class SensitiveName(NamedTuple):
    start: int
    end: int
    text: str
    sensitivity: Sensitivity


NAME_STEMS = ("pass", "pw", "psw", "psk", "secret", "token", "key", "cred", "auth", "salt", "pepper", "cookie")
"""Every sensitive name contains one of these, in any case."""
_NAME_START = re.compile(rf"[\w.-]{{0,{MAX_NAME_CHARS}}}", re.ASCII)
_NAME_END = re.compile(rf"\w{{0,{MAX_NAME_CHARS}}}(?:[.-]\w{{1,{MAX_NAME_CHARS}}}){{0,8}}", re.ASCII)
_ASSIGNMENT = re.compile(r"""["'\]]{0,2}(?: \w+)?[ \t]*(?:[=:,>(]|<-)| ["']""")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PASSWORD_WORD = re.compile(
    r"\w*(?:pass(?:word|wd|phrase|code)|secret|secretkey)|ps?wd?|psk|masterauth"
    r"|(?:db|pg|ssh|smtp|ftp|mail|user|admin|root|bind|store|key|require|sql)(?:pass|pwd?)"
)
_ACCOUNT_WORD = re.compile(
    r"\w*(?:db|sql)|database|pg|postgres|redis|mongo|smtp|imap|s?ftp|ssh|e?mail|ldap|proxy|user|admin|root|auth|login"
    r"|bind|key|(?:key|trust)?store|rabbitmq|rabbit|mq|amqp|mqtt|wifi|vpn|api|app|master|become|sudo"
)
_TOKEN_WORD = re.compile(r"\w*token|passwords|secrets|credentials?|creds?|o?auth|authorization|pepper")
_KEY_QUALIFIER = re.compile(
    r"(?:api|access|private|auth|account|sign(?:ing)?|encryption|licen[sc]e|master|app|client|shared|hmac|jwt|aes"
    r"|subscription|consumer|service|admin|write|session|preshared)(?:keys?)?"
)
_PUBLIC_QUALIFIER = re.compile(r"pub(?:lic)?|publishable|cache|sort|primary|foreign|gpg|idempotency")
# After a sensitive word, these indicate metadata of the credential: `password_file`, `token_url`.
_DESCRIPTOR = re.compile(
    r"(?:file(?:name)?|path|dir|ur[il]|endpoint|name|field|label|len|length|size|min|max|count|type|kind|param"
    r"|parameter|env|var|variable|prompt|regexp?|pattern|policy|hint|placeholder|message|msg|error|title|help|text"
    r"|description|reset|required|invalid|changed?|input|column|attr|attribute|property|prefix|suffix|format|mode"
    r"|method|algorithm|encoder|encoding|encryption|hasher|validator|provider|manager|class|ref|arn|version|timeout"
    r"|expiry|expires|ttl|enabled|authentication|command|cmd|stdin|form|view|page|template|char|mismatch|strength"
    r"|user|username|host|domain|scheme|scope|location|source|backend|engine|option|flag|store|index|selector)s?"
)

_INTERPOLATION = re.compile(
    r"\$\{[^{}]*\}|\{\{.*\}\}|\$\([A-Za-z_][\w ./-]*\)"
    r"|#\{[\w.@:\[\]]+\}|\{(?!noop\})[A-Za-z_.]*\d?\}|%\(\w+\)s|<%.*%>|masked(?:>|&gt;)"
)
_PLACEHOLDER = re.compile(
    r"<[\w |/:.-]*>|\[[A-Za-z _-]*\]|\$[A-Za-z_:.]+\d?|\$\$?[A-Z0-9_]+|\$[({].*|\{\{.*|%\w+%"
    r"|%[sdv]|@[\w.]+@|[:@][a-z_]+"
    r"|__\w+__|[A-Z]+\d?(?:_[A-Z]+\d?)+|--?[a-z-]+|(?:~|\.{1,2})?/[a-z_.-]{3,}(?:/[\w.-]+)*/?|\w+://.*|.*\.\.\.|\W*"
    r"|[\w./-]+\.(?:txt|json|ya?ml|pem|key|py|js|html|md)|\$[a-z_]\w*(?:->|\[['$]).*|(?:base64:)?[a-z-]*\byour-[a-z-]+"
)
_PLACEHOLDER_WORD = re.compile(
    r"true|false|yes|null|none|nil|undefined|str|string|text|bytes|bool|boolean|int|number|object|optional|required"
    r"|your|here|the|my|a|new|old|current|confirm|value|x{3,}|redacted|hidden|placeholder|todo|empty|utf|ascii"
    r"|pass|password|passwd|pwd|secret|token|key|api|include|omit|same|origin|test|testing|dummy|fake|mock|example|sample"
    r"|foo|bar|baz",
)
_ALGORITHM = re.compile(
    r"(?:(?:aes|rsa|ecdsa|ecdh|cbc|gcm|ecb|ctr|pkcs|pbkdf|sha|md|hmac|chacha|poly|oaep|mgf|with|and|no|padding)"
    r"\d*+[/_-]?(?:\d++[/_-]?)?)++",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"_*[a-z]+(?:_+[a-z]+)+|(?:[a-z_]+\d?\.)+(?:[A-Za-z_]+\d?\.)*[a-z_]+\d?[a-z_]*")
_UNSPACED_PASSPHRASE = re.compile(r"[a-z]{15,}|[a-z]{4,}(?:-[a-z]{4,}){2,}")
_MESSAGE_WORD = re.compile(
    r"pass\w*|secret|token|key|the|an?|is|are|be|to|of|for|in|not|no|or|must|your?|enter|please|invalid|required"
)
# Per 1,000 letters of English, from a to z. The rarest are raised to 3, since identifiers use them more.
_LETTER_COUNTS = (82, 15, 28, 43, 127, 22, 20, 61, 70, 3, 8, 40, 24, 67, 75, 19, 3, 60, 63, 91, 28, 10, 24, 3, 20, 3)
_LETTER_LOG_ODDS = {
    letter: math.log(1000 / 26 / count) for letter, count in zip(string.ascii_lowercase, _LETTER_COUNTS, strict=True)
}
_VOWELLESS_RUN = re.compile(r"[^aeiouy]{5}|^[^aeiouy]*$|[qjxz][^aeiouy]*[qjxz]|q[^ul]", re.IGNORECASE)


def find_sensitive_names(text: str, keyword_offsets: dict[str, list[int]]) -> Iterator[SensitiveName]:
    """Yield each name in `text` that denotes a credential. Dots and hyphens join the words of a name.

    `keyword_offsets` has the occurrences of `NAME_STEMS`.
    """
    end = 0
    for offset in sorted(offset for stem in NAME_STEMS for offset in keyword_offsets.get(stem, ())):
        if offset < end:
            continue
        head = _NAME_START.match(text[max(0, offset - MAX_NAME_CHARS) : offset][::-1])
        tail = _NAME_END.match(text, offset)
        assert head and tail
        start, end = offset - head.end(), tail.end()
        is_path = text[start - 1 : start] in ("/", "%") and text[end : end + 1] in ("'", '"', "/")
        is_verb = text[start:end].lower() == "pass" and _ASSIGNMENT.match(text, end) is None
        if not is_path and not is_verb and (sensitivity := classify_name(name := text[start:end])):
            yield SensitiveName(start, end, name, sensitivity)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a snake_case, camelCase, dotted or hyphenated `name`."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=2**14)
def classify_name(name: str) -> Sensitivity:
    """Return the sensitivity of values bound to `name`, such as `DB_PASS`, `apiKey` or `spring.mail.password`."""
    words = split_words(name)
    sensitivity = Sensitivity.NONE
    for index, word in enumerate(words):
        if word_sensitivity := _classify_word(word, words[:index]):
            sensitivity = max(sensitivity, word_sensitivity)
        elif _DESCRIPTOR.fullmatch(word):
            sensitivity = Sensitivity.NONE
        elif word not in ("base", "prod", "production", "staging", "dev", "test", "default", "value", "b"):
            sensitivity = min(sensitivity, Sensitivity.COMPLEX_PASSWORD)
    return sensitivity


def is_secret_value(value: str, sensitivity: Sensitivity, name: str = "") -> bool:
    """Return whether `value` is a credential, given the `sensitivity` of the `name` that it is bound to."""
    value = value.strip()[:MAX_CLASSIFIED_VALUE_CHARS]
    if not sensitivity or len(value) < 4 or is_placeholder(value, name):
        return False
    if re.search(r"\s", value):
        return sensitivity == Sensitivity.PASSWORD and _is_passphrase(value)
    if sensitivity == Sensitivity.PASSWORD:
        return True
    if _IDENTIFIER.fullmatch(value) or not (value.isascii() or re.search(r"[0-9]", value)):
        return False
    has_letter = re.search(r"[A-Za-z]", value) is not None
    if sensitivity == Sensitivity.KEY:
        return has_letter and re.fullmatch(r"[\w+/=.:~-]{16,}", value) is not None and is_random(value)
    if _UNSPACED_PASSPHRASE.fullmatch(value) and classify_name(value) <= Sensitivity.KEY:
        return True
    if sensitivity == Sensitivity.TOKEN:
        if not has_letter or len(value) < 8 or re.search(r"[\\()\[\]]", value):
            return False
        return is_random(value) or (len(value) >= 12 and re.search(r"\d\d|\d[A-Za-z]", value) is not None)
    is_complex = re.search(r"\d|[!@#$%^&*]", value) is not None or (len(value) >= 10 and is_random(value))
    return has_letter and len(value) >= 6 and is_complex


def is_placeholder(value: str, name: str = "") -> bool:
    """Return whether `value` refers to a credential, is a placeholder for one or repeats `name`."""
    if _ALGORITHM.fullmatch(value) or len(set(value)) == 1:
        return True
    if _PLACEHOLDER.fullmatch(value):
        # An ending such as `.html` or `...` does not make a placeholder of random text.
        prefix = re.match(r"[A-Za-z0-9]{12,}", value)
        return not (prefix and len(set(prefix[0])) > 4 and is_random(prefix[0]))
    if (literal_text := _INTERPOLATION.sub(" ", value)) != value:
        return not any(map(is_random, re.findall(r"[A-Za-z0-9]{12,}", literal_text)))
    if re.fullmatch(r"[A-Za-z_. :-]+", value) is None:
        return False
    words, name_words = split_words(value), split_words(name)
    is_property_name = "." in value and bool(classify_name(value))
    if is_property_name or words[0] == "your":
        return True
    return all(word in name_words or _PLACEHOLDER_WORD.fullmatch(word) for word in words)


def is_random(value: str) -> bool:
    """Return whether `value` has too few pronounceable words, or too unusual letters, to be an identifier."""
    if _compute_random_log_odds(value) > MIN_LOG_ODDS_OF_RANDOM_TEXT:
        return True
    character_count = sum(map(str.isalnum, value))
    words = (word for word in _WORD.findall(value) if len(word) >= 3 and not _VOWELLESS_RUN.search(word))
    # Hexadecimal digits form short words by chance.
    word_character_count = sum(len(word) for word in words if not re.fullmatch(r"[a-f]+", word, re.IGNORECASE))
    segment_count = len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", value)) - len(re.findall(r"[_.-]", value))
    has_short_segments = segment_count >= 4 and character_count < 3 * segment_count
    return has_short_segments or word_character_count < MAX_WORD_SHARE_OF_RANDOM_TEXT * character_count


def _compute_random_log_odds(value: str) -> float:
    """Return the log odds that the letters of `value` were drawn uniformly and not from English in camelCase."""
    letters = re.sub(r"[^A-Za-z]", "", value)
    log_odds = sum(_LETTER_LOG_ODDS[letter] for letter in letters.lower())
    uppercase_count = sum(map(str.isupper, letters))
    if 0 < uppercase_count < len(letters):
        log_odds += uppercase_count * math.log(0.5 / UPPERCASE_SHARE_OF_CAMEL_CASE)
        log_odds += (len(letters) - uppercase_count) * math.log(0.5 / (1 - UPPERCASE_SHARE_OF_CAMEL_CASE))
    return log_odds


def _classify_word(word: str, previous_words: list[str]) -> Sensitivity:
    previous_word = previous_words[-1] if previous_words else ""
    if word == "pass":
        is_account_password = not previous_word or any(map(_ACCOUNT_WORD.fullmatch, previous_words))
        return Sensitivity.PASSWORD if is_account_password else Sensitivity.COMPLEX_PASSWORD
    if _PASSWORD_WORD.fullmatch(word):
        return Sensitivity.PASSWORD
    if _TOKEN_WORD.fullmatch(word):
        return Sensitivity.TOKEN
    if word.endswith(("key", "keys")):
        if _KEY_QUALIFIER.fullmatch(previous_word if word in ("key", "keys") else word):
            return Sensitivity.TOKEN
        return Sensitivity.NONE if _PUBLIC_QUALIFIER.fullmatch(previous_word) else Sensitivity.KEY
    return Sensitivity.KEY if word in ("salt", "cookie", "tokens") else Sensitivity.NONE


def _is_passphrase(value: str) -> bool:
    """Return whether the multi-word `value` is a passphrase and not a label or a message."""
    words = value.split()
    if len(words) > 8 or re.fullmatch(r"[\w!@#$&* -]+", value, re.ASCII) is None:
        return False
    if any(_MESSAGE_WORD.fullmatch(word.lower()) for word in words):
        return False
    return (len(words) >= 3 and value.islower()) or re.search(r"\d", value) is not None
