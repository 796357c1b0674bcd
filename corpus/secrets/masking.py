"""Masks credentials in text. Line numbers are kept, and a file that parsed before still parses."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import PurePosixPath

import re2
from kingfisher_sdk import Scanner

from ..symbols.languages import detect_language
from .names import NAME_STEMS, find_sensitive_names, is_placeholder, is_random
from .patterns import PATTERN_KEYWORDS, Candidate, find_data_values, find_named_values, find_nameless_values
from .syntax import SYNTAX_LANGUAGES, SyntaxTree

MASK = "<masked>"
MARKUP_MASK = "&lt;masked&gt;"

# The first match of a file's name decides. Every other file is `code`, whose unquoted values are expressions.
_FILE_FORMATS = {
    "shell": r".*\.(sh|bash|zsh|ksh|fish|mk)|(docker|container|make|proc)file.*|.*\.dockerfile|\.\w*(shrc|profile)",
    "markup": r".*\.(xml|xsd|xaml|html?|xhtml|config|plist|\w+proj|props|pubxml|resx|jmx|iml)",
    "typed": r".*\.(json[c5l]?|toml)",
    "prose": r"|.*\.(md|mdx|markdown|rst|txt|adoc|tex|ipynb)|readme|changelog|changes|news",
    "config": r"(?!(jenkins|vagrant|gem|rake)file)\.?[^.]*"
    r"|.*\.(ya?ml|ini|cfg|cnf|conf|properties|env|service|bat|cmd|http)(\.(j2|tpl|tmpl|in|dist|example|sample|template))?",
}
_SECRETS_DIRECTORY = re.compile(r"(^|/)[._]?(secrets?|credentials|creds)/", re.IGNORECASE)
_TRANSLATION_PATH = re.compile(r"(^|/)(locales?|i18n|l10n|lang|translations?|messages|values-\w+)[/_]|\.(po|arb)$")
_TRANSLATION = re.compile(r"(?![a-z ]+\Z)(?![A-Za-z_]*[a-z][A-Z][A-Za-z_]*\Z)[^0-9!@#$%^&*]+")
_KEYWORDS = sorted({*NAME_STEMS, *PATTERN_KEYWORDS})
_DATA_SUFFIXES = ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".conf", ".cfg", ".properties")
_RAW_VALUE = re.compile(r"\s*+([^\n]{4,}+)\s*+")
_CREDENTIAL_FILE = re.compile(r"(.*[._-])?(password|passwd|secret|token|api[_-]?key)(\.txt)?", re.IGNORECASE)
# Loading the scanner's rules takes 0.5 s, so it is skipped for a corpus without token-like text.
_TOKEN_LIKE = re2.compile(rb"[0-9][[:alnum:]]{7}|[[:alnum:]]{20}")
_SCANNER_SECRET = re.compile(r"(?!.*://)[\w+/=.:~|%$#!*?&@-]{12,}", re.ASCII)
_CODE_BLOCK = re.compile(r"```(?P<tag>\w*)\n(?P<code>(?:[^`]++|`(?!``))*+)```")
_SUFFIX_BY_BLOCK_TAG = {"python": "py", "javascript": "js", "typescript": "ts", "rust": "rs", "bash": "sh"} | {
    suffix: suffix for suffix in ("py", "js", "ts", "go", "java", "sh", "yaml", "yml", "ini", "properties", "env")
}
_CLOSED_QUOTES = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|(["'])""")


def contains_mask(text: str) -> bool:
    return MASK in text or MARKUP_MASK in text


def mask_secrets(text: str, path: str = "") -> str:
    """Return `text` with each credential replaced by a mask.

    `path` is relative to the corpus root, and selects the grammar or the file format. Text without one is prose.
    """
    file_format = _get_file_format(path, text)
    if file_format == "prose":
        text = _CODE_BLOCK.sub(lambda block: _mask_code_block(block, path), text)
    data = text.encode(errors="surrogatepass")
    # With one character per byte, regular expressions report the same offsets as the parser and the scanner.
    byte_text, keyword_offsets = data.decode("latin-1"), _find_keywords(data.lower())
    names = list(find_sensitive_names(byte_text, keyword_offsets))
    candidates = [*_scan_known_formats(data), *find_nameless_values(byte_text, keyword_offsets)]
    language = detect_language(path)
    language = language if language and language.name in SYNTAX_LANGUAGES else None
    for name in names:
        candidates += find_named_values(byte_text, name, "prose" if language else file_format)
    if _TRANSLATION_PATH.search(path):  # In these files, the value of `password` is its translation.
        candidates = [span for span in candidates if not _TRANSLATION.fullmatch(byte_text, span.start, span.end)]
    if _stores_only_secrets(path, text):
        raw_value = PurePosixPath(path).suffix in ("", ".txt") and _RAW_VALUE.fullmatch(byte_text)
        if raw_value and not is_placeholder(raw_value[1]):
            candidates.append(Candidate(*raw_value.span(1), 0))
        candidates += find_data_values(byte_text, 0, len(byte_text))

    masks: dict[tuple[int, int], str] = {}
    if language:
        tree = SyntaxTree(text, byte_text, language)
        candidates += (Candidate(start, end, start) for start, end in tree.find_bound_literals(names))
        for start, end, context_start in candidates:
            if kind := tree.get_text_kind(context_start, end):
                masks[start, end] = MARKUP_MASK if kind == "markup" else MASK
            elif tree.is_unparsed(start, end):
                masks[start, end] = MASK
    else:
        masks = {(start, end): _choose_mask(byte_text, start, file_format) for start, end, _ in candidates}
    return _apply_masks(byte_text, masks).encode("latin-1").decode(errors="surrogatepass") if masks else text


def _mask_code_block(block: re.Match[str], path: str) -> str:
    """Mask a fenced block as a file in its language. A notebook's blocks are Python."""
    tag = block["tag"].lower() or ("python" if path.endswith(".ipynb") else "")
    if tag not in _SUFFIX_BY_BLOCK_TAG:
        return block[0]
    return f"```{block['tag']}\n{mask_secrets(block['code'], f'block.{_SUFFIX_BY_BLOCK_TAG[tag]}')}```"


@cache
def _compile_keyword_set() -> re2.Set:
    keyword_set = re2.Set.SearchSet()
    for keyword in _KEYWORDS:
        keyword_set.Add(re2.escape(keyword.encode()))
    keyword_set.Compile()
    return keyword_set


def _find_keywords(lowercase_data: bytes) -> dict[str, list[int]]:
    """Return the offsets of each keyword that occurs. A single RE2 set match finds those keywords."""
    keywords = (_KEYWORDS[index] for index in sorted(_compile_keyword_set().Match(lowercase_data) or ()))
    return {
        keyword: [match.start() for match in re.finditer(re.escape(keyword.encode()), lowercase_data)]
        for keyword in keywords
    }


@cache
def _load_scanner() -> Scanner:
    """Return Kingfisher's offline scanner. Its validator, which contacts providers, is never created."""
    return Scanner(base64=False)


def _scan_known_formats(data: bytes) -> Iterator[Candidate]:
    """Yield the credentials that match one of the scanner's provider rules."""
    artifacts = _load_scanner().scan(data) if _TOKEN_LIKE.search(data) else ()
    # Of a webhook's URL, only the path is secret.
    for secret in {re.sub(r"^https?://[^/@]+/", "", finding.secret) for finding in artifacts}:
        # Private keys, connection strings and plain words are left to the context-aware rules.
        if not _SCANNER_SECRET.fullmatch(secret) or not any(map(is_random, (secret, secret[-16:]))):
            continue
        # A rule may need context, such as the provider's name, that only one of the occurrences has.
        for match in re.finditer(re.escape(secret.encode()), data):
            yield Candidate(*match.span(), match.start())


def _get_file_format(path: str, text: str) -> str:
    if re.match(r"#!.*\b(ba|z|k|da)?sh\b", text):
        return "shell"
    name = PurePosixPath(path).name.lower()
    file_format = next((key for key, pattern in _FILE_FORMATS.items() if re.fullmatch(pattern, name)), "code")
    return "code" if text.startswith("#!") and "." not in name and name else file_format


def _stores_only_secrets(path: str, text: str) -> bool:
    """Return whether `path` is a data file in a secrets directory, or a one-line file named for a credential."""
    file = PurePosixPath(path.lower())
    if file.suffix not in _DATA_SUFFIXES or text.startswith("#!") or file.stem in ("readme", "makefile", "dockerfile"):
        return False
    if re.search(r"^apiVersion:", text, re.MULTILINE):  # A Kubernetes manifest declares which values are secret.
        return False
    is_single_line = "\n" not in text.strip()
    return bool(_SECRETS_DIRECTORY.search(path) or (is_single_line and _CREDENTIAL_FILE.fullmatch(file.name)))


def _choose_mask(text: str, offset: int, file_format: str) -> str:
    """Return the spelling of the mask that is valid at `offset` in a file of `file_format`."""
    if file_format == "markup":
        return MARKUP_MASK
    if file_format in ("shell", "typed") and text[offset - 1 : offset] not in ("'", '"'):
        line_prefix = text[text.rfind("\n", 0, offset) + 1 : offset]
        if not any(match[1] for match in _CLOSED_QUOTES.finditer(line_prefix)):
            return f'"{MASK}"'
    return MASK


def _apply_masks(text: str, masks: dict[tuple[int, int], str]) -> str:
    """Replace each span by its mask. Overlapping spans merge, and a multi-line span is masked line by line."""
    parts, offset = [], 0
    for start, end in sorted(masks, key=lambda span: (span[0], -span[1])):
        if start >= offset:
            # A span that starts inside an escape sequence also replaces the backslash.
            prefix = text[offset:start]
            backslash_count = len(prefix) - len(prefix.rstrip("\\"))
            parts += [prefix[: len(prefix) - backslash_count % 2], re.sub(r"\S.*", masks[start, end], text[start:end])]
        else:
            parts.append("\n" * text.count("\n", offset, end))
        offset = max(offset, end)
    return "".join([*parts, text[offset:]])
