"""Reads an exam from a JSONL file, a CSV file or the hub, and checks it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from ..core.datasets import load_dataset
from ..core.errors import DataError
from ..core.io import JsonObject, read_numbered_jsonl, read_text
from ..corpus.documents import Corpus
from ..corpus.secrets.masking import contains_mask
from ..corpus.symbols.code_checks import ApiCheck, has_syntax_error
from ..corpus.symbols.index import SymbolIndex
from ..environments.scorers.short_answer import MAX_PHRASE_WORDS, get_answer_type, has_short_answer
from ..environments.task import Task
from .exam_rows import has_sentence_answer, is_how_to_exam, parse_exam_row

STUDYBENCH = "jacobli/studybench"
MAX_LISTED_IDS = 20

type NumberedRows = Iterator[tuple[int, JsonObject]]


def load_exam(location: str | Path) -> list[Task]:
    rows = {
        line_number: {key.strip().lower(): value for key, value in row.items()}
        for line_number, row in _read_rows(location)
    }
    if not rows:
        raise DataError(f"The exam {location} has no questions.")
    shared_fields: JsonObject = {"kind": "how-to"} if is_how_to_exam(list(rows.values())) else {}
    tasks: dict[str, Task] = {}
    for line_number, row in rows.items():
        error_location = f"{location}, line {line_number}"
        try:
            task = parse_exam_row(shared_fields | row, default_id=f"q{len(tasks) + 1}")
        except DataError as error:
            raise DataError(f"{error_location}: {error}") from error
        except ValidationError as error:
            raise DataError(f"{error_location}: {_format_validation_error(error)}.") from error
        if task.id in tasks:
            raise DataError(f"{error_location}: the id '{task.id}' is used twice. Ids must be unique.")
        tasks[task.id] = task
    return list(tasks.values())


def check_exam_matches_corpus(exam: Sequence[Task], corpus: Corpus) -> None:
    """Raise DataError if `exam` asks for papers or files, and `corpus` has none of them."""
    relevant_ids = {id_ for task in exam for id_ in task.relevant}
    if relevant_ids and relevant_ids.isdisjoint(corpus.documents):
        raise DataError(f"None of the exam's relevant ids, such as '{min(relevant_ids)}', is in {corpus.name}.")
    files = {path for task in exam for path in task.files}
    if files and files.isdisjoint(corpus.documents):
        raise DataError(
            f"None of the exam's {len(files)} files, such as '{min(files)}', is in the corpus {corpus.name}. "
            "Give the root of the exam's repository as the corpus, and check corpus.include and corpus.exclude."
        )


def find_exam_problems(exam: Sequence[Task], corpus: Corpus | None) -> Iterator[str]:
    """Yield a message for each defect in `exam` that would give correct answers a low score."""
    api_check = ApiCheck(SymbolIndex(corpus)) if corpus else None
    for task in exam:
        if task.rubric and abs((total := sum(criterion.weight for criterion in task.rubric)) - 100) > 0.01:
            yield f"{task.id}: the rubric weights sum to {total:g}, not 100"
        cited_span_ids = {id_ for criterion in task.rubric for id_ in criterion.evidence}
        for missing_id in cited_span_ids - {span.id for span in task.evidence}:
            yield f"{task.id}: a rubric claim cites the span '{missing_id}', which is not in the evidence"
        for id_ in task.relevant + task.must_cite if corpus else ():
            if corpus and id_ not in corpus.documents and id_ not in corpus.skipped:
                yield f"{task.id}: the paper '{id_}' is not in the corpus"
        if task.tests or has_sentence_answer(task):
            # Only its tests score a code task, and a long reference answer may quote fragments of the source.
            continue
        if has_syntax_error(task.answer):
            yield f"{task.id}: the gold answer's code has a syntax error"
        if api_check and (undefined_names := api_check.find_undefined_names(task.answer)):
            yield f"{task.id}: the gold answer uses {', '.join(undefined_names)}, which the corpus does not define"
        for span in task.evidence if corpus else ():
            document = corpus and corpus.documents.get(span.path)
            if not document or not _matches_excerpt(document.get_excerpt(span.start_line, span.end_line), span.excerpt):
                yield f"{task.id}: the excerpt is not at {span.path}:{span.start_line}-{span.end_line}"


def describe_grading(exam: Sequence[Task]) -> Iterator[str]:
    """Yield one line for each grading method that `exam` needs."""
    type_counts = Counter(get_answer_type(task) for task in exam if has_short_answer(task))
    if type_counts:
        counts = ", ".join(f"{count} {answer_type}" for answer_type, count in type_counts.most_common())
        yield f"Compared exactly: {counts}."
    if how_to_count := sum(task.match == "mention" for task in exam):
        yield f"How-to, correct if the reply uses an accepted name: {how_to_count} questions."
    if localization_count := sum(bool(task.files) and task.match != "citation" for task in exam):
        yield f"Localization, correct if the first file named is in the patch: {localization_count} issues."
    if code_count := sum(bool(task.tests) for task in exam):
        yield f"Code, correct if it passes the tests in the sandbox: {code_count} problems."
    if citation_count := sum(task.match == "citation" for task in exam):
        yield f"Citation proxy, correct if the reply cites a file of the reference answer: {citation_count} questions."
    if sentence_ids := [task.id for task in exam if has_sentence_answer(task)]:
        yield (
            f"Graded by the judge (judge.model), because the answer is a sentence: {_format_task_ids(sentence_ids)}. "
            f"An answer of at most {MAX_PHRASE_WORDS} words needs no judge. Without a judge, sentences that name "
            "corpus files are scored by a proxy: whether the reply cites one."
        )
    if rubric_count := sum(bool(task.rubric) for task in exam) - len(sentence_ids):
        yield f"Graded by the judge (judge.model) with a rubric: {rubric_count} questions."


def list_exam_caveats(exam: Sequence[Task], omitted_ids: Sequence[str], corpus: Corpus) -> list[str]:
    """Return the caveats of scores on `exam`. `omitted_ids` are the questions that the citation proxy can't score."""
    authors = sorted({task.written_by for task in exam} - {""})
    caveats = [f"The exam is model-written, by {author}." for author in authors]
    if citation_count := sum(task.match == "citation" for task in exam):
        caveats.append(
            f"The score of {citation_count} questions is a proxy: the share of answers that cite a file of the "
            "reference answer. It doesn't show that an answer is correct. Set judge.model to grade them."
        )
    if omitted_ids:
        caveats.append(
            "These questions are omitted, because there is no judge and their reference answers name no corpus "
            f"file: {_format_task_ids(omitted_ids)}."
        )
    if unanswerable_ids := [task.id for task in exam if task.files and corpus.documents.keys().isdisjoint(task.files)]:
        caveats.append(f"The corpus has none of the files of these questions: {_format_task_ids(unanswerable_ids)}.")
    return caveats


def select_from_each_part(exam: Sequence[Task], limit: int | None) -> list[Task]:
    """Return at most `limit` tasks in their order in `exam`, chosen round-robin from the start of each part."""
    part_counts, ranks = Counter[str](), []
    for task in exam:
        ranks.append(part_counts[task.part])
        part_counts[task.part] += 1
    selected_indices = sorted(range(len(exam)), key=ranks.__getitem__)[:limit]
    return [exam[index] for index in sorted(selected_indices)]


def _format_task_ids(ids: Sequence[str]) -> str:
    """Return the first MAX_LISTED_IDS of `ids` and the count of the rest."""
    omitted_count = len(ids) - MAX_LISTED_IDS
    return ", ".join(ids[:MAX_LISTED_IDS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _matches_excerpt(source: str, excerpt: str) -> bool:
    source_lines = source.rstrip().split("\n")
    excerpt_lines = re.sub(r"(?m)^\d{4,}: ?", "", excerpt).rstrip().split("\n")
    return len(source_lines) == len(excerpt_lines) and all(
        source_line.rstrip() == excerpt_line.rstrip() or contains_mask(source_line)
        for source_line, excerpt_line in zip(source_lines, excerpt_lines, strict=True)
    )


def _format_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    field_path = ".".join(map(str, details["loc"]))
    if details["type"] == "missing":
        return f"the field '{field_path}' is missing"
    return f"{field_path}: {details['msg'].removeprefix('Value error, ')}"


def _read_rows(location: str | Path) -> NumberedRows:
    if str(location).startswith("studybench:"):
        return _read_hub_rows(str(location).partition(":")[2])
    path = Path(location).expanduser()
    if not path.is_file():
        raise DataError(f"The exam {location} does not exist.")
    return _read_csv_rows(path) if path.suffix.lower() in (".csv", ".tsv") else read_numbered_jsonl(path)


def _read_csv_rows(path: Path) -> NumberedRows:
    text = read_text(path)
    # The header is the first row with both column names, so a title row above it is skipped.
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        column_names = None
        try:
            normalized_rows = ([cell.strip().lower() for cell in row] for row in reader)
            column_names = next((row for row in normalized_rows if {"question", "answer"} <= set(row)), None)
            for row in filter(lambda row: "".join(row).strip(), reader) if column_names else ():
                if column_names and "".join(row[len(column_names) :]).strip():
                    raise DataError(
                        f"{path}, line {reader.line_num}: more cells than the header. "
                        f"Quote cells that contain '{delimiter}'."
                    )
                cells = dict(zip(column_names or (), row, strict=False))
                yield (reader.line_num, {name: cells[name] for name in ("id", "question", "answer") if name in cells})
        except csv.Error as error:
            if column_names:
                raise DataError(f"{path}, line {reader.line_num}: {error}.") from error
        if column_names:
            return
    raise DataError(f"{path} has no header row with the columns `question` and `answer`.")


def _read_hub_rows(subset: str) -> NumberedRows:
    try:
        rows = load_dataset(STUDYBENCH, subset, split="train")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise DataError(
            f"Cannot load the subset '{subset}' of {STUDYBENCH}: {reason}\n"
            "To use a local copy, set eval.exam to its path."
        ) from error
    return enumerate(rows, 1)
