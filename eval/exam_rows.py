"""Converts one row of an exam file, in any supported format, to a Task."""

import ast
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, JsonValue, StringConstraints

from ..core.errors import DataError
from ..core.io import JsonObject
from ..environments.scorers.short_answer import get_answer_type, has_short_answer
from ..environments.task import Evidence, RubricCriterion, Span, Task
from .patch_paths import parse_patch_paths

SENTENCE_CRITERION_ID = "reference"
_DOTTED_NAME = re.compile(r"[A-Za-z_$][\w$]*(?:\.[A-Za-z_$][\w$]*)*")
_HOW_TO_QUESTION = re.compile(r"\b(?:how (?:do|does|can|should|would|to)|why)\b", re.IGNORECASE)
_FUNCTION_DEFINITION = re.compile(r"^(?:async )?def (\w+)", re.MULTILINE)


def _check_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


type _NonBlankText = Annotated[str, AfterValidator(_check_not_blank)]


class _SweBenchRow(BaseModel):
    problem_statement: _NonBlankText
    patch: str
    created_at: datetime


class _HumanEvalRow(BaseModel):
    prompt: _NonBlankText
    test: _NonBlankText
    entry_point: Annotated[str, StringConstraints(pattern=r"^([^\W\d]\w*)?$")] | None = None
    canonical_solution: str | None = None


class _StudyBenchClaim(BaseModel):
    claim_id: str
    claim_type: str
    statement: str
    weight: float
    span_ids: list[str] = []


class _StudyBenchSpan(Span, frozen=True):
    span_id: str
    excerpt: str


class _StudyBenchRow(BaseModel):
    topic: str = "rubric"
    rubric: list[_StudyBenchClaim]
    evidence: list[_StudyBenchSpan] = []


def parse_exam_row(row: JsonObject, default_id: str) -> Task:
    """Return the task of `row`, whose keys are lowercase. Raise DataError or ValidationError if `row` is invalid."""
    if "question" not in row and row.keys() & {"problem_statement", "patch"}:
        return _parse_swe_bench_row(row, _get_task_id(row, "instance_id") or default_id)
    if "question" not in row and row.keys() & {"prompt", "test"}:
        return _parse_human_eval_row(row, _get_task_id(row, "task_id") or default_id)
    if "question" not in row:
        raise DataError("the field 'question' is missing.")
    if not _normalize_text(row["question"]):
        raise DataError("the question is empty.")
    row = row | {"id": _get_task_id(row, "id") or default_id}
    if _has_own_scorer(row):
        return Task.model_validate({"answer": ""} | row)
    row["question"] = _normalize_text(row["question"])
    if row.get("relevant") is not None and (row["relevant"] or not row.get("answer")):
        return _parse_literature_row(row)
    return _parse_answer_row(_convert_studybench_row(row) if "gold_answer" in row else row)


def is_how_to_exam(rows: Sequence[JsonObject]) -> bool:
    """Return whether all `rows` list API names as `answer` and set no grading field, and one asks how or why.

    A single row is not evidence, because a list of accepted short answers has the same keys.
    """
    has_only_name_lists = all(
        isinstance(answers := row.get("answer"), list)
        and all(isinstance(answer, str) and _DOTTED_NAME.fullmatch(answer) for answer in answers)
        and not row.keys() & {"kind", "match", "accepted", "rubric", "relevant"}
        for row in rows
    )
    return has_only_name_lists and any(_HOW_TO_QUESTION.search(str(row.get("question"))) for row in rows)


def has_sentence_answer(task: Task) -> bool:
    return [criterion.id for criterion in task.rubric] == [SENTENCE_CRITERION_ID]


def _has_own_scorer(row: JsonObject) -> bool:
    """Return whether `row` is a stored task that is scored against its `files` or `tests`, and not its answer."""
    if row.get("kind") == "localization" or row.get("match") == "citation":
        return bool(row.get("files"))
    return row.get("kind") == "usage" and bool(row.get("tests"))


def _parse_swe_bench_row(row: JsonObject, task_id: str) -> Task:
    issue = _SweBenchRow.model_validate(row)
    if not (files := parse_patch_paths(issue.patch)):
        raise DataError("`patch` names no file. It must be a unified diff, as `git diff` prints it.")
    return Task(
        id=task_id,
        kind="localization",
        question=issue.problem_statement.strip(),
        answer="\n".join(files),
        files=files,
        created_at=issue.created_at.replace(tzinfo=issue.created_at.tzinfo or UTC).isoformat(),
    )


def _parse_human_eval_row(row: JsonObject, task_id: str) -> Task:
    problem = _HumanEvalRow.model_validate(row)
    try:
        test_statements = ast.parse(problem.test).body
    except (SyntaxError, ValueError, RecursionError) as error:
        raise DataError(f"`test` is not valid Python: {error}.") from error
    entry_point = problem.entry_point or ""
    if not entry_point and any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in test_statements):
        # Unless `check` is called, every answer would pass.
        if not (function_names := _FUNCTION_DEFINITION.findall(problem.prompt)):
            raise DataError("`test` defines `check`, and `prompt` defines no function. Set `entry_point`.")
        entry_point = function_names[-1]
    return Task(
        id=task_id,
        kind="usage",
        question=problem.prompt,
        answer=problem.canonical_solution or "",
        code_prefix=problem.prompt,
        tests=problem.test,
        entry_point=entry_point,
    )


def _parse_answer_row(row: JsonObject) -> Task:
    if "answer" not in row:
        raise DataError("the field 'answer' is missing.")
    raw_answers = row["answer"] if isinstance(row["answer"], list) else [row["answer"]]
    if not (answers := list(filter(None, map(_normalize_text, raw_answers)))):
        raise DataError("the answer is empty.")
    if row.get("match") == "citation":
        raise DataError("match=citation needs `files`, the paths that a correct answer cites.")
    is_how_to = not row.get("rubric") and (row.get("kind") == "how-to" or row.get("match") == "mention")
    defaults = {"accepted": [] if row.get("rubric") else answers}
    how_to_defaults = {"kind": "how-to", "match": "mention"} if is_how_to else {}
    # In such a row, these are the user's own columns. As task fields, they would select another scorer.
    row = {key: value for key, value in row.items() if key not in ("files", "tests")}
    task = Task.model_validate(defaults | how_to_defaults | row | {"target": "", "answer": answers[0]})
    if len({criterion.id for criterion in task.rubric}) < len(task.rubric) or not (task.rubric or task.accepted):
        raise DataError("a question needs accepted answers, or claims with distinct ids.")
    return _add_sentence_rubric(task) if has_short_answer(task) and get_answer_type(task) == "sentence" else task


def _add_sentence_rubric(task: Task) -> Task:
    """Return `task` with one core criterion in place of its accepted answers, which no exact comparison can grade."""
    statement = f"Gives this answer and does not contradict it: {' OR '.join(task.accepted)}"
    criterion = RubricCriterion(id=SENTENCE_CRITERION_ID, statement=statement, weight=100, core=True)
    return task.model_copy(update={"accepted": [], "rubric": [criterion]})


def _parse_literature_row(row: JsonObject) -> Task:
    relevant_ids, must_cite_ids = row["relevant"], row.get("must_cite") or []
    if not (relevant_ids and isinstance(relevant_ids, list) and isinstance(must_cite_ids, list)):
        raise DataError("this row needs a question, and `relevant` as a list of at least one id.")
    fields = {
        "relevant": list(dict.fromkeys(map(_normalize_text, relevant_ids))),
        "must_cite": list(dict.fromkeys(map(_normalize_text, must_cite_ids))),
        "target": _normalize_text(row.get("target") or ""),
        "answer": "",
    }
    return Task.model_validate(row | fields)


def _convert_studybench_row(row: JsonObject) -> JsonObject:
    parsed_row = _StudyBenchRow.model_validate(row)
    rubric: list[JsonValue] = [
        RubricCriterion(
            id=claim.claim_id,
            statement=claim.statement,
            weight=claim.weight,
            core=claim.claim_type == "core",
            evidence=claim.span_ids,
        ).model_dump()
        for claim in parsed_row.rubric
    ]
    evidence: list[JsonValue] = [
        Evidence(id=span.span_id, **span.model_dump(exclude={"span_id"})).model_dump() for span in parsed_row.evidence
    ]
    return row | {"answer": row["gold_answer"], "kind": parsed_row.topic, "rubric": rubric, "evidence": evidence}


def _get_task_id(row: JsonObject, id_key: str) -> str:
    return _normalize_text(row.get(id_key)) or _normalize_text(row.get("id"))


def _normalize_text(value: JsonValue) -> str:
    return "" if value is None else str(value).replace("\N{NO-BREAK SPACE}", " ").strip()
