"""Quality filters for model-written question-answer pairs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ..corpus.secrets.masking import contains_mask
from ..corpus.symbols.code_checks import ApiCheck, has_syntax_error
from ..corpus.symbols.index import SymbolIndex
from ..environments.exam_text import split_words
from ..environments.task import Task
from .contamination import is_near_duplicate

_CONTEXT_REFERENCE = re.compile(
    r"\b(code|snippet|excerpt|source|example|function|method|class|text|passage|context|file)s? "
    r"(shown |given |provided )?(above|below|shown|provided|given)\b(?! (a|an|the|by|to|as)\b)"
    r"|\b(above|given|provided|shown) (source )?(code|snippet|excerpt|source|passage)\b"
    r"|\b(this|the) (snippet|excerpt|passage)\b",
    re.IGNORECASE,
)
_DANGLING_REFERENCE = re.compile(r"\b(this|these|the following) (code|function|method|class|file|test|module)", re.I)


def filter_qa_pairs(pairs: Iterable[Task], index: SymbolIndex, filter_counts: Counter[str]) -> Iterator[Task]:
    api_check = ApiCheck(index)
    seen_questions: set[str] = set()
    word_sets_by_subject: dict[str, list[set[str]]] = defaultdict(list)
    for task in pairs:
        words = split_words(task.question)
        subject_word_sets = word_sets_by_subject[task.symbol or str(task.source)]
        if " ".join(words) in seen_questions or any(
            is_near_duplicate(set(words), other) for other in subject_word_sets
        ):
            outcome = "near-duplicate"
        elif _references_missing_context(task):
            outcome = "leans on unseen context"
        elif contains_mask(task.question) or contains_mask(task.answer):
            outcome = "masked value"
        elif has_syntax_error(task.answer):
            outcome = "code doesn't parse"
        elif api_check.find_undefined_names(task.answer) or api_check.find_undefined_names(task.question):
            outcome = "invented API"
        else:
            outcome = "kept"
            seen_questions.add(" ".join(words))
            subject_word_sets.append(set(words))
            yield task
        filter_counts[outcome] += 1


def _references_missing_context(task: Task) -> bool:
    if "```" in task.question:
        return False
    prose = task.answer.partition("```")[0] if "```" not in task.answer else ""
    return bool(_DANGLING_REFERENCE.search(task.question) or _CONTEXT_REFERENCE.search(f"{task.question} {prose}"))
