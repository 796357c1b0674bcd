"""Removes people, credentials and text that the corpus does not have from commit messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from .documents import Corpus
from .secrets.masking import contains_mask, mask_secrets
from .source_files import find_source_paths
from .symbols.index import WORD

MAX_MESSAGE_CHARS = 4000
MAX_NAME_WORD_COUNT = 5
SHINGLE_WORD_COUNT = 5
MIN_QUOTED_LINE_WORD_COUNT = 3
_TRAILER = re.compile(r"\s*(?:[\w-]+-(?:by|to|id|on|with|from)|cc|author|from|reviewers?|credits?)\s*:(.*)", re.I)
_CREDIT = re.compile(
    r"\b(?:(?:many|with|special|big) )?(?:thanks?|thx|kudos|credits? to|courtesy of|h/t)\b"
    r"|\b(?:based on )?(?:\w+ )?patch(?:es)? (?:by|from)\b"
    r"|\b(?:reported|suggested|contributed|spotted|noticed|reviewed|submitted|authored|pointed out) by\b",
    re.I,
)
_CONTACT = re.compile(r"<?(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*>?|\b(?:\w+://|www\.)\S+")
_MENTION = re.compile(r"(?<![\w@])@\w[\w/-]*")
_QUOTATION = re.compile(r"""`+([^`\n]+)`+|"([^"\n]+)"|“([^”\n]+)”|(?<!\w)'([^'\n]+)'(?!\w)""")
_PATH = re.compile(r"(?<![\w./-])[\w./-]*/[\w.-]*\.[A-Za-z]\w{0,4}\b")
_IDENTIFIER = re.compile(r"[_\d]|[a-z][A-Z]")
_CODE_LINE = re.compile(r"^(?:\s{4}|\t|[>$+]\s*)(?!\s*[-*] )|\w\s*=\s*\S|[;{}]$")
_TICKET = re.compile(
    r"\(?\b(?:fix(?:e[sd])?|refs?|close[sd]?|resolve[sd]?|see)?:?(?:[\s,]|and)*(?:#|gh-)\d+\)?|\(?#\d+\)?", re.I
)
_SUBJECT_PREFIX = re.compile(r"^(?:[\s,.:;-]+|\[[\w. -]*\]|(?:fix|feat|perf|bug|enh)!?:)+", re.I)


class MessageFilter:
    def __init__(self, corpus: Corpus, identities: Iterable[str]) -> None:
        """`identities` are the names and addresses of all known contributors."""
        self._corpus = corpus
        names = [tuple(WORD.findall(identity.partition("@")[0].lower())) for identity in set(identities)]
        self._full_names = {name for name in names if len(name) > 1}
        self._name_parts = {part for name in names for part in name if len(part) > 2}

    def clean_message(self, message: str, diff_lines: Sequence[str]) -> str:
        """Return the subject, a line break and the body, or "" if the subject must be dropped.

        `diff_lines` are the stripped lines and the paths that the commit changed, in any file of the repository.
        """
        stale_lines = [WORD.findall(line.lower()) for line in diff_lines if line not in self._lines]
        stale_words = {word for words in stale_lines for word in words}
        text = mask_secrets(message[: 2 * MAX_MESSAGE_CHARS])[:MAX_MESSAGE_CHARS].replace("\r", "")
        paragraphs = []
        for paragraph in re.split(r"\n\s*\n", re.sub(r"(?s)```.*?(?:```|\Z)", "", text).strip()):
            lines = [line for line in paragraph.split("\n") if not _TRAILER.match(line)]
            is_subject = not paragraphs
            lines = [
                line
                for index, line in enumerate(lines)
                if (is_subject and not index) or not _CODE_LINE.search(line) or line.strip() in self._lines
            ]
            prose = _CREDIT.split(" ".join(" ".join(lines).split()))[0]
            is_unsafe = contains_mask(prose) or _quotes_line(WORD.findall(prose.lower()), stale_lines)
            paragraphs.append("" if is_unsafe else self._clean_prose(prose, stale_words))
        subject = _SUBJECT_PREFIX.sub("", paragraphs[0]).rstrip(" .")
        body = [paragraph for paragraph in paragraphs[1:] if len(paragraph.split()) > 3]
        return "\n".join([subject, *body]) if subject else ""

    def _clean_prose(self, prose: str, stale_words: set[str]) -> str:
        prose = _TICKET.sub(" ", _CONTACT.sub("", prose))
        prose = _MENTION.sub(lambda match: match[0] if match[0] in self._decorators else "", prose)
        prose = _QUOTATION.sub(lambda match: match[0] if self._has_text(match[match.lastindex or 0]) else "", prose)
        prose = _PATH.sub(lambda match: match[0] if f"{match[0].lstrip('./')}\n" in self._path_text else "", prose)
        words = list(WORD.finditer(prose))
        lowercase_words = [word[0].lower() for word in words]
        removed_indices = set(self._iter_full_name_indices(lowercase_words))
        for index, (word, lowercase_word) in enumerate(zip(words, lowercase_words, strict=True)):
            # "Mark" is a word if it starts a sentence or the source has it too. Otherwise it is a person.
            starts_sentence = not index or re.search(r"[.:-]\s", prose[words[index - 1].end() : word.start()])
            is_source_word = lowercase_word in self._source_words and (starts_sentence or word[0] in self._source_words)
            is_name = lowercase_word in self._name_parts and not is_source_word
            may_be_quoted = lowercase_word in stale_words or _IDENTIFIER.search(word[0])
            if is_name or (may_be_quoted and lowercase_word not in self._words):
                removed_indices.add(index)
        for index in sorted(removed_indices, reverse=True):
            prose = prose[: words[index].start()] + prose[words[index].end() :]
        prose = re.sub(r"(?<!\w)(?:\(\s*\)|\[\s*\]|``|\.(?!\S))", "", prose)
        return " ".join(prose.split()).rstrip(" ,;(-")

    def _iter_full_name_indices(self, words: Sequence[str]) -> Iterator[int]:
        for start in range(len(words)):
            for end in range(start + 2, min(start + MAX_NAME_WORD_COUNT, len(words)) + 1):
                if tuple(words[start:end]) in self._full_names:
                    yield from range(start, end)

    def _has_text(self, text: str) -> bool:
        # Single words are checked against the vocabulary later, which is much faster.
        return WORD.fullmatch(text.removesuffix("()")) is not None or text in self._text

    @cached_property
    def _lines(self) -> set[str]:
        documents = self._corpus.documents
        return {line.strip() for document in documents.values() for line in document.lines} | set(documents)

    @cached_property
    def _text(self) -> str:
        return "\n".join(self._lines)

    @cached_property
    def _path_text(self) -> str:
        return "".join(f"{self._corpus.name}/{path}\n" for path in self._corpus.documents)

    @cached_property
    def _words(self) -> set[str]:
        return {word.lower() for word in set(WORD.findall(f"{self._corpus.name} {self._text}"))}

    @cached_property
    def _source_words(self) -> set[str]:
        texts = (self._corpus.documents[path].text for path in find_source_paths(self._corpus))
        return {word for text in texts for word in WORD.findall(text)}

    @cached_property
    def _decorators(self) -> set[str]:
        lines = (line for path in find_source_paths(self._corpus) for line in self._corpus.documents[path].lines)
        return {match[1] for line in lines if (match := re.match(r"\s*(@\w+)(?:[.(]|$)", line))}


def iter_trailer_identities(message: str) -> Iterator[str]:
    """Yield the names and addresses in trailers such as `Co-authored-by`."""
    for match in re.finditer(r"(?im)^\s*[\w-]+-by:([^<\n]*)<?([^>\n]*)", message):
        yield from match.groups()


def _quotes_line(words: Sequence[str], lines: Sequence[Sequence[str]]) -> bool:
    """Return whether `words` contain SHINGLE_WORD_COUNT consecutive words of one of `lines`, or all of a short one."""
    lengths = range(MIN_QUOTED_LINE_WORD_COUNT, SHINGLE_WORD_COUNT + 1)
    shingles = {tuple(words[start : start + length]) for length in lengths for start in range(len(words) - length + 1)}
    return any(
        tuple(line[start : start + SHINGLE_WORD_COUNT]) in shingles
        for line in lines
        for start in range(max(1, len(line) - SHINGLE_WORD_COUNT + 1))
    )
