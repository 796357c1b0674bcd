"""Turns code and prose into search terms, so that `trimBlocks`, `trim_blocks` and "trimming blocks" match."""

import re
from functools import lru_cache
from itertools import chain

import snowballstemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

MAX_WORD_CHARS = 60
_WORD = re.compile(r"\w+")
_WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_A-Za-z\d]+")
# Code gives these English function words a meaning: `any`, `all`, `before_request`, `read_only`.
_MEANINGFUL_WORDS = {"after", "all", "any", "before", "between", "each", "no", "not", "once", "only", "same", "until"}
STOPWORDS = frozenset({*STOPWORDS_EN_PLUS, "self"} - _MEANINGFUL_WORDS)


def extract_terms(text: str) -> list[str]:
    """Return the stem of each part of each word of `text`, and each compound identifier whole."""
    return list(chain.from_iterable(map(_split_word, _WORD.findall(text))))


@lru_cache(maxsize=2**18)
def _split_word(word: str) -> tuple[str, ...]:
    parts = [part.lower() for part in _WORD_PART.findall(word)] if len(word) <= MAX_WORD_CHARS else []
    stems = tuple(_stem_word(part) for part in parts if part not in STOPWORDS)
    return (*stems, "_".join(parts)) if len(parts) > 1 else stems


@lru_cache(maxsize=2**17)
def _stem_word(word: str) -> str:
    # A stemmer has state, so threads can't share one.
    return snowballstemmer.stemmer("english").stemWord(word)
