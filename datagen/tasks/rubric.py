"""Generates rubric tasks with a model, and verifies each against the source and its gold answer."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from ...core.concurrency import map_concurrently
from ...core.errors import ContentFilterError, ContextLengthError
from ...core.hashing import compute_hash
from ...core.io import JsonObject
from ...core.templates import TemplateLoader
from ...corpus.symbols.code_checks import ApiCheck, has_syntax_error
from ...corpus.symbols.index import SymbolIndex
from ...environments.scorers.judge import Judge, JudgeParseError
from ...environments.task import Evidence, RubricCriterion, Span, Task
from ...inference.clients.base import ChatClient
from ...inference.clients.json_output import find_json_objects
from ...models.chat.messages import create_user_message
from ..passages import SourcePassage
from ..sources.teacher_qa import CONTENT_FILTER_REASON, TRUNCATED_REASON
from ..templates import PROMPTS


class _DraftClaim(Span, frozen=True):
    statement: str = Field(min_length=1)
    core: bool
    weight: float = Field(gt=0, le=100)


class _Draft(BaseModel):
    question: str = Field(min_length=1)
    answer: str = Field(min_length=1)
    claims: list[_DraftClaim] = Field(min_length=2, max_length=8)


class RubricTaskRequest(NamedTuple):
    topic: str
    passage: SourcePassage
    examples: Sequence[str] = ()


class RubricWriter:
    def __init__(self, index: SymbolIndex, writer: ChatClient, judge: Judge, author: str) -> None:
        self.index, self.writer, self.judge, self.author = index, writer, judge, author
        self.filter_counts: Counter[str] = Counter()
        self.last_reply, self._api_check = "", ApiCheck(index)

    def generate_tasks(self, requests: Sequence[RubricTaskRequest]) -> list[Task]:
        drafts = map_concurrently(self._generate_candidate, requests, self.writer.concurrency, "rubric tasks")
        # Verification is a separate pass, since the writer and the judge may not fit in memory together.
        unique_tasks = list({task.id: task for task in drafts if task}.values())
        return list(
            filter(
                None, map_concurrently(self._verify_task, unique_tasks, self.judge.client.concurrency, "gold answers")
            )
        )

    async def request_json_objects(
        self, prompts: TemplateLoader, template: str, key: str, **template_values: object
    ) -> list[JsonObject]:
        prompt = prompts.render_template(template, corpus=self.index.corpus.name, **template_values)
        try:
            reply = await self.writer.generate_reply([create_user_message(prompt)], (), 0)
        except ContextLengthError:
            self.filter_counts["too long for the writer"] += 1
            return []
        except ContentFilterError:
            self.filter_counts[CONTENT_FILTER_REASON] += 1
            return []
        self.last_reply = reply.message.content
        if reply.cut_off:
            self.filter_counts[TRUNCATED_REASON] += 1
            return []
        return find_json_objects(self.last_reply, key)

    async def _generate_candidate(self, request: RubricTaskRequest) -> Task | None:
        excerpts = [self._build_evidence("", span) for span in request.passage.spans]
        rows = await self.request_json_objects(PROMPTS, "rubric_question", "claims", topic=request, shown=excerpts)
        draft = validate_row(_Draft, rows[-1]) if rows else None
        rejection_reason = self._get_rejection_reason(draft, request.passage) if draft else "malformed"
        if draft and not rejection_reason:
            return self._build_task(draft, request)
        self.filter_counts[rejection_reason] += 1
        return None

    async def _verify_task(self, task: Task) -> Task | None:
        try:
            criterion_results = await self.judge.grade_criteria(task, task.answer)
            outcome = "sound" if all(criterion_results.values()) else "gold answer fails its rubric"
        except JudgeParseError:
            outcome = "unreadable verdict"
        self.filter_counts[outcome] += 1
        return task if outcome == "sound" else None

    def _get_rejection_reason(self, draft: _Draft, passage: SourcePassage) -> str:
        names = {passage.symbol.split(".")[-1], *(posixpath.basename(claim.path) for claim in draft.claims)} - {""}
        if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", draft.question) for name in names):
            return "names its answer"
        for claim in draft.claims:
            spans = (span for span in passage.spans if span.path == claim.path)
            if not any(span.start_line <= claim.start_line <= claim.end_line <= span.end_line for span in spans):
                return "cites lines it wasn't shown"
        if has_syntax_error(draft.answer) or self._api_check.find_undefined_names(draft.answer):
            return "gold answer's code is faulty"
        return "" if any(claim.core for claim in draft.claims) else "no core claim"

    def _build_task(self, draft: _Draft, request: RubricTaskRequest) -> Task:
        total_weight, numbered_claims = sum(claim.weight for claim in draft.claims), list(enumerate(draft.claims, 1))
        return Task(
            id=f"{self.index.corpus.name}_{compute_hash(draft.question)[:12]}",
            question=draft.question,
            answer=draft.answer,
            kind=request.topic,
            symbol=request.passage.symbol,
            source=request.passage.spans[0],
            written_by=self.author,
            rubric=[
                RubricCriterion(
                    id=f"c{claim_number}",
                    statement=claim.statement,
                    weight=100 * claim.weight / total_weight,
                    core=claim.core,
                    evidence=[f"s{claim_number}"],
                )
                for claim_number, claim in numbered_claims
            ],
            evidence=[self._build_evidence(f"s{claim_number}", claim) for claim_number, claim in numbered_claims],
        )

    def _build_evidence(self, evidence_id: str, span: Span) -> Evidence:
        lines = self.index.corpus.documents[span.path].lines[span.start_line - 1 : span.end_line]
        excerpt = "\n".join(f"{line_number:04}: {line}" for line_number, line in enumerate(lines, span.start_line))
        return Evidence(
            id=evidence_id, path=span.path, start_line=span.start_line, end_line=span.end_line, excerpt=excerpt
        )


def validate_row[Model: BaseModel](model: type[Model], row: JsonObject) -> Model | None:
    try:
        return model.model_validate(row)
    except ValidationError:
        return None
