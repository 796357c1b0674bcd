"""The record type of both training questions and exam questions."""

from typing import Literal

from pydantic import BaseModel, Field

from ..core.fields import omit_if_default


class Span(BaseModel, frozen=True):
    path: str
    start_line: int = Field(ge=1)
    end_line: int = Field(ge=1)


class Evidence(Span, frozen=True):
    id: str
    excerpt: str


class RubricCriterion(BaseModel, frozen=True):
    id: str
    statement: str
    weight: float = Field(gt=0)
    core: bool
    evidence: list[str] = []


class Task(BaseModel, frozen=True):
    id: str
    question: str
    answer: str
    kind: str = "user"
    symbol: str = ""
    source: Span | None = None
    part: str = ""
    """The exam subset in which the task is scored."""
    fact: str = ""
    """A hash of the fact that the task tests, including its answer."""
    reasoning: str = ""
    written_by: str = ""
    """The model that wrote an exam question, if one did."""

    accepted: list[str] = Field(default_factory=list)
    """The short answers that are scored as correct."""
    match: Literal["any", "set", "sequence", "absent", "mention", "citation"] = "any"
    """What a correct answer contains: one of `accepted`, all of them, all in order, or a statement of absence.

    With `mention`, it is free text that uses a name in `accepted`. With `citation`, it cites one of `files`.
    """
    rubric: list[RubricCriterion] = Field(default_factory=list)
    evidence: list[Evidence] = Field(default_factory=list)
    relevant: list[str] = Field(default_factory=list)
    """The ids of the papers to retrieve."""
    must_cite: list[str] = Field(default_factory=list)
    """The subset of `relevant` that every review must cite."""
    target: str = ""
    """The id of the paper whose references are to be retrieved. It and all later papers are excluded."""
    files: list[str] = omit_if_default([])
    """The files that a localization task's patch changes."""
    functions: list[str] = omit_if_default([])
    """The functions that it changes, as `path:Class.name`."""
    created_at: str = omit_if_default("")
    """The ISO 8601 date of the issue or commit."""
    tests: str = omit_if_default("")
    """Python that raises unless the answer's code is correct."""
    entry_point: str = omit_if_default("")
    """The function to pass to `check`, if `tests` defines that."""
    code_prefix: str = omit_if_default("")
    """The imports, signature and docstring that an answer may continue instead of repeating."""

    def compute_rubric_share(self, criterion_results: dict[str, bool]) -> float:
        met_weight = sum(criterion.weight for criterion in self.rubric if criterion_results[criterion.id])
        return met_weight / sum(criterion.weight for criterion in self.rubric)
