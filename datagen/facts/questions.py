"""Formats facts as training pairs and exam questions."""

import random
from typing import TYPE_CHECKING

import yaml

from ...core.hashing import compute_hash
from ...corpus.documents import Corpus
from ...environments.task import Span, Task
from ..templates import PROMPTS
from .extractors import Fact, FactExtractor

if TYPE_CHECKING:
    from ..splits import FactSplits

MAX_RECALLED_LINES = 12


class QuestionFormatter:
    def __init__(self, splits: "FactSplits") -> None:
        self._splits, self._question_templates = splits, load_question_templates()

    def get_question_templates(self, kind: str) -> list[str]:
        return self._question_templates[kind]["study"]

    def build_qa_pairs(self, fact: Fact) -> list[Task]:
        return [
            self.build_task(fact, question)
            for question in format_questions(self._question_templates, fact, "study")[: self._splits.config.wordings]
        ]

    def build_exam(self) -> list[Task]:
        return [
            self.build_task(fact, format_questions(self._question_templates, fact, "exam")[0], part)
            for part, fact in self._splits.test_facts.values()
        ]

    def build_location_questions(self) -> list[Task]:
        """Return location questions in the exam templates, regardless of `config.kinds`."""
        extract_facts = FactExtractor(self._splits.index).extract_facts
        facts = (fact for symbol in self._splits.index.by_importance for fact in extract_facts(symbol, ["location"]))
        return [self.build_task(fact, format_questions(self._question_templates, fact, "exam")[0]) for fact in facts]

    def build_validation_exam(self) -> list[Task]:
        return [
            self.build_task(fact, format_questions(self._question_templates, fact, "study")[-1])
            for fact in self._splits.validation_facts
        ]

    def build_task(self, fact: Fact, question: str, part: str = "") -> Task:
        symbol = fact.symbol
        return Task(
            id=f"{fact.kind}-{compute_hash(question)[:12]}",
            question=question,
            answer=fact.ground_truth.answer,
            kind=fact.kind,
            symbol=self._splits.index.get_qualified_name(symbol),
            source=Span(path=symbol.path, start_line=symbol.start_line, end_line=symbol.end_line),
            part=part,
            fact=fact.id,
            accepted=[
                answer
                for answer in fact.ground_truth.accepted
                if part or not self._splits.mentions_held_out_symbol(answer)
            ],
            match=fact.ground_truth.match,
        )


def load_question_templates() -> dict[str, dict[str, list[str]]]:
    """Return the question templates by fact kind, and then by split: "study" or "exam"."""
    return yaml.safe_load(PROMPTS.read_templates("wordings.yaml")["wordings.yaml"])


def format_questions(templates: dict[str, dict[str, list[str]]], fact: Fact, split: str) -> list[str]:
    """Return the question on `fact` in each template of `split`, in a fixed pseudorandom order."""
    split_templates = templates[fact.kind][split]
    shuffled_templates = random.Random(fact.question_key).sample(split_templates, len(split_templates))
    return [template.format(name=fact.label, detail=fact.ground_truth.detail) for template in shuffled_templates]


def build_recall_reasoning(fact: Fact, redacted_corpus: Corpus) -> str:
    """Return a reasoning trace that quotes the evidence lines of `fact`."""
    documents = redacted_corpus.documents
    evidence_lines = [
        (path, line_number)
        for path, line_number in dict.fromkeys(fact.ground_truth.evidence_lines)
        if path in documents
    ][:MAX_RECALLED_LINES]
    lines = (f"{path}: {documents[path].lines[line_number - 1].strip()[:200]}" for path, line_number in evidence_lines)
    return "\n".join(["I recall the source.", *lines])
