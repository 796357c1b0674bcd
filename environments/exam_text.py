"""Finds an exam's questions in arbitrary text, regardless of case, punctuation, line wrapping and escaping."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..core.errors import DataError
from ..corpus.documents import Corpus
from ..corpus.symbols.languages import detect_language
from .task import Task

PREFIX_WORD_COUNT = 3
"""Questions are indexed by this many leading words. A shorter question is never matched."""
MIN_DISTINCTIVE_WORD_COUNT = 6
MIN_DISTINCTIVE_TOPIC_WORD_COUNT = 13
"""For a literature task, whose question may be a topic that papers mention."""
ANSWER_WINDOW_WORD_COUNT = 40
MIN_COPY_QUESTION_COUNT = 3
MIN_COPY_CHARACTER_SHARE = 0.25
EXAM_COPY_REASON = "copy of the exam"

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_CJK}]+|[{_CJK}]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt]|(?=_))")


class QuestionMatch(NamedTuple):
    """The offsets are indices into `split_words(text)`."""

    task: Task
    start: int
    question_end: int
    answer_end: int
    """Equal to `question_end` if no gold answer follows the question."""


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`, with JSON, Markdown and HTML escapes decoded."""
    decoded = _ESCAPE.sub(_decode_escape, text)
    return _WORD.findall(unicodedata.normalize("NFKC", html.unescape(decoded)).casefold())


def _decode_escape(match: re.Match[str]) -> str:
    if match[1]:
        return chr(int(match[1], 16))
    return " " if match[0][-1].isalpha() else ""


class QuestionMatcher:
    """Matches whole questions only, because a question or gold answer may legitimately quote the corpus."""

    def __init__(self, exam: Sequence[Task]) -> None:
        self._questions_by_prefix: dict[tuple[str, ...], list[tuple[Task, list[str]]]] = defaultdict(list)
        for task in exam:
            words = split_words(task.question)
            self._questions_by_prefix[tuple(words[:PREFIX_WORD_COUNT])].append((task, words))

    def find_questions(self, text: str) -> Iterator[QuestionMatch]:
        """Yield each occurrence of a question. A short one must be verbatim, and end in "?" or precede its answer."""
        words = split_words(text) if self._questions_by_prefix else []
        prefixes = zip(*(words[offset:] for offset in range(PREFIX_WORD_COUNT)), strict=False)
        for start, prefix in enumerate(prefixes):
            for task, question_words in self._questions_by_prefix.get(prefix, ()):
                question_end = start + len(question_words)
                if words[start:question_end] != question_words:
                    continue
                answer_end = _find_answer_end(task, words, question_end)
                min_count = MIN_DISTINCTIVE_TOPIC_WORD_COUNT if task.relevant else MIN_DISTINCTIVE_WORD_COUNT
                is_question = task.question.endswith("?") or answer_end > question_end
                if len(question_words) >= min_count or (is_question and task.question in text):
                    yield QuestionMatch(task, start, question_end, answer_end)

    def redact_document(self, path: str, text: str, *, is_program: bool) -> str | None:
        """Return `text` with the lines of exam questions blanked, or None if it is a copy of the exam.

        An answer that follows its question is blanked too, unless `is_program`: there it may be the code asked about.
        """
        matches = [match for match in self.find_questions(text) if path not in match.task.relevant]
        if not matches:
            return text
        lines = text.split("\n")
        line_indices = [index for index, line in enumerate(lines) for _ in split_words(line)]
        blanked_indices: set[int] = set()
        for match in matches:
            end = match.question_end if is_program else match.answer_end
            blanked_indices.update(line_indices[match.start : end])
        blanked_share = sum(len(lines[index]) for index in blanked_indices) / len(text)
        question_count = len({match.task.id for match in matches})
        if question_count >= MIN_COPY_QUESTION_COUNT or (blanked_share >= MIN_COPY_CHARACTER_SHARE and not is_program):
            return None
        return "\n".join("" if index in blanked_indices else line for index, line in enumerate(lines))


def exclude_exam_documents(corpus: Corpus, exam: str | Path | None, tasks: Sequence[Task] = ()) -> Corpus:
    """Return the corpus without the file `exam`, the text of its `tasks` in any document, and their targets."""
    if unknown_targets := [task.target for task in tasks if task.target and task.target not in corpus.documents]:
        raise DataError(f"The exam's target '{unknown_targets[0]}' is not a paper id in the corpus {corpus.name}.")
    targets = {task.target: corpus.documents[task.target] for task in tasks if task.target}
    exclusion_reasons = dict.fromkeys(targets, "a target of the exam")
    exam_path = Path(exam or "").expanduser().resolve()
    if exam and exam_path.is_relative_to(corpus.origin):
        exclusion_reasons[exam_path.relative_to(corpus.origin).as_posix()] = "the exam"
    matcher, documents, redacted_paths = QuestionMatcher(tasks), {}, list(corpus.redacted_paths)
    for path, document in corpus.documents.items():
        if path in exclusion_reasons:
            continue
        text = matcher.redact_document(path, document.text, is_program=detect_language(path) is not None)
        if text is None:
            exclusion_reasons[path] = EXAM_COPY_REASON
        elif text == document.text:
            documents[path] = document
        else:
            documents[path] = replace(document, text=text)
            redacted_paths.append(path)
    return replace(
        corpus,
        documents=documents,
        skipped=corpus.skipped | exclusion_reasons,
        is_literature=corpus.is_literature or any(task.relevant for task in tasks),
        targets=targets,
        redacted_paths=tuple(redacted_paths),
    )


def _find_answer_end(task: Task, words: list[str], question_end: int) -> int:
    """Return the end of the first gold answer in the window after `question_end`, or `question_end` if none."""
    answers = list(filter(None, map(split_words, (task.answer, *task.accepted, *task.relevant))))
    for start in range(question_end, min(question_end + ANSWER_WINDOW_WORD_COUNT, len(words))):
        for answer in answers:
            if words[start : start + len(answer)] == answer:
                return start + len(answer)
    return question_end
