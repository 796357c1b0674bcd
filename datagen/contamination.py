"""The contamination filter: the one check for exam text and held-out symbols, applied to every source's rows."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic import BaseModel

from ..corpus.documents import Corpus
from ..environments.exam_text import EXAM_COPY_REASON, QuestionMatcher, split_words
from ..environments.task import Task
from .facts.questions import load_question_templates
from .source import Record, Row

SHINGLE_WORD_COUNT = 13
MIN_DUPLICATE_SIMILARITY = 0.8
MIN_GENERATED_QUESTION_COUNT = 2
HELD_OUT_REASON = "names a kept-out symbol"
EXAM_OVERLAP_REASON = "overlaps the exam"


class _RowText(NamedTuple):
    questions: list[str]
    generated: list[str]
    """Answers, reasoning and tool-call arguments."""
    quoted: list[str]
    """Corpus text: a file, a tool result or a system prompt with a hint. A gold answer may quote the same lines."""


class ContaminationFilter:
    def __init__(self, exam: Sequence[Task], mentions_held_out_symbol: Callable[[str], bool]) -> None:
        self._mentions_held_out_symbol = mentions_held_out_symbol
        self._matcher = QuestionMatcher(exam)
        self._question_word_sets = [set(split_words(task.question)) for task in exam]
        self._shingles = {
            shingle for task in exam for text in (task.question, task.answer) for shingle in _iter_shingles(text)
        }

    def get_rejection_reason(self, row: Record, quotes_corpus: bool = True) -> str | None:
        """Return why `row` must not be trained on, or None. It is a Task, a Conversation, or a file's path and text.

        If `quotes_corpus` is set, its raw text, system prompts and tool results may overlap a gold answer.
        """
        row_text = _extract_text(row.model_dump() if isinstance(row, BaseModel) else dict(row))
        authored_text = "\n".join([*row_text.questions, *row_text.generated])
        full_text = "\n".join([authored_text, *row_text.quoted])
        if self._mentions_held_out_symbol(full_text):
            return HELD_OUT_REASON
        if not self._question_word_sets:
            return None
        has_overlap = (
            any(self._is_exam_question(question) for question in row_text.questions)
            or not self._shingles.isdisjoint(_iter_shingles(authored_text if quotes_corpus else full_text))
            or any(not match.task.relevant for match in self._matcher.find_questions(full_text))
        )
        return EXAM_OVERLAP_REASON if has_overlap else None

    def filter_rows[RecordT: Record](
        self, rows: Iterable[RecordT], filter_counts: Counter[str], quotes_corpus: bool = True
    ) -> Iterator[RecordT]:
        """Yield the uncontaminated `rows`. A rejected row moves from "kept" to its reason in `filter_counts`.

        A lazy source that stops at a target count of "kept" therefore replaces each rejected row.
        """
        for row in rows:
            if reason := self.get_rejection_reason(row, quotes_corpus):
                filter_counts[reason] += 1
                filter_counts -= Counter(kept=1)
            else:
                yield row

    def _is_exam_question(self, question: str) -> bool:
        words = set(split_words(question))
        return any(is_near_duplicate(words, exam_words) for exam_words in self._question_word_sets)


def exclude_generated_exams(corpus: Corpus) -> Corpus:
    """Return `corpus` without documents that hold questions from the templates reserved for the generated exam.

    That exam is derived from the corpus, so a copy of it is recognized by its templates and not by its questions.
    """
    patterns_by_literal = {}
    for template in (template for kind in load_question_templates().values() for template in kind["exam"]):
        literals = re.split(r"\{\w+\}", template)
        patterns_by_literal[max(literals, key=len)] = re.compile(r"\w.{0,200}?".join(map(re.escape, literals)))
    skipped = {}
    for path, document in corpus.documents.items():
        patterns = (pattern for literal, pattern in patterns_by_literal.items() if literal in document.text)
        if sum(len(pattern.findall(document.text)) for pattern in patterns) >= MIN_GENERATED_QUESTION_COUNT:
            skipped[path] = EXAM_COPY_REASON
    documents = {path: document for path, document in corpus.documents.items() if path not in skipped}
    return replace(corpus, documents=documents, skipped=corpus.skipped | skipped)


def is_near_duplicate(words: set[str], other_words: set[str]) -> bool:
    """Return whether the Jaccard similarity of two word sets reaches MIN_DUPLICATE_SIMILARITY."""
    return len(words & other_words) >= MIN_DUPLICATE_SIMILARITY * len(words | other_words)


def _extract_text(row: Row) -> _RowText:
    """Return the strings of `row` that reach a model. Ids, kinds, tool names and parameter names do not count."""
    if "question" in row:
        return _RowText([row["question"]], [row.get("reasoning", ""), row["answer"]], [])
    if "messages" not in row:
        return _RowText([], [], [row["path"], row["text"]])
    row_text = _RowText([], [], [json.dumps(schema, ensure_ascii=False) for schema in row.get("tool_schemas", ())])
    texts_by_role = {"user": row_text.questions, "assistant": row_text.generated}
    for message in (*row["messages"], *row.get("teacher_sees", ())):
        row_text.generated.append(message.get("reasoning", ""))
        texts_by_role.get(message["role"], row_text.quoted).append(message["content"])
        row_text.generated.extend(
            str(value) for call in message.get("calls", ()) for value in call["arguments"].values()
        )
    return row_text


def _iter_shingles(text: str) -> Iterator[tuple[str, ...]]:
    words = split_words(text)
    return zip(*(words[offset:] for offset in range(SHINGLE_WORD_COUNT)), strict=False)
