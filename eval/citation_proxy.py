"""Scores questions with a long reference answer without a judge, by whether an answer cites one of its files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..corpus.documents import Corpus
from ..environments.task import Task
from .exam_rows import has_sentence_answer

MIN_CONVERTIBLE_SHARE = 0.5
_PATH_TOKEN = re.compile(r"[\w./@+-]+")


def convert_to_citation_tasks(exam: Sequence[Task], corpus: Corpus) -> list[Task]:
    """Return `exam` with each sentence answer replaced by the corpus files that it names.

    A task whose sentence answer names no file is omitted. `exam` is returned unchanged if fewer than
    MIN_CONVERTIBLE_SHARE of those answers name one.
    """
    paths_by_name = defaultdict(list)
    for path in corpus.documents:
        paths_by_name[path.rpartition("/")[2]].append(path)
    files_by_id = {task.id: _find_named_files(task.answer, paths_by_name) for task in exam if has_sentence_answer(task)}
    if sum(map(bool, files_by_id.values())) < MIN_CONVERTIBLE_SHARE * len(files_by_id):
        return list(exam)
    tasks = []
    for task in exam:
        if task.id not in files_by_id:
            tasks.append(task)
        elif files := files_by_id[task.id]:
            changes = {"kind": "citation (proxy)", "match": "citation", "files": files, "rubric": []}
            tasks.append(task.model_copy(update=changes))
    return tasks


def _find_named_files(text: str, paths_by_name: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the paths that `text` names in full, with further leading directories, or by a unique suffix."""
    files = []
    for token in _PATH_TOKEN.findall(text):
        mention = token.rstrip(".").removeprefix("./")
        # Without an extension or a directory, a word such as `build` may equal a file name by chance.
        candidates = paths_by_name.get(mention.rpartition("/")[2], ()) if set(mention) & {".", "/"} else ()
        if full_paths := [path for path in candidates if f"/{mention}".endswith(f"/{path}")]:
            files.append(max(full_paths, key=len))
        elif len(suffix_matches := [path for path in candidates if path.endswith(f"/{mention}")]) == 1:
            files += suffix_matches
    return list(dict.fromkeys(files))
