"""Augmented practice questions: casual phrasings, mistyped names and nonexistent symbols."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import yaml

from ...core.hashing import compute_hash
from ...environments.scorers.short_answer import NOT_FOUND
from ...environments.task import Task
from ...recipes.data import PracticeDataConfig
from ..scripted.code_search import SearchQuery
from ..splits import FactSplits, interleave_by_kind
from ..templates import PROMPTS
from .extractors import NAME_ANSWER_KINDS, Fact
from .questions import QuestionFormatter

MISCASED_SHARE = 0.06
MAX_FACT_REPEATS = 8
"""The facts of a rare kind are repeated, so that it is sampled as often as the other kinds."""
_MISSING_SYMBOL_KINDS = ("location", "signature", "base", "raises")


class AugmentedTask(NamedTuple):
    task: Task
    query: SearchQuery
    fact: Fact | None
    """None if the question is about a nonexistent symbol."""


class TaskAugmenter:
    def __init__(self, splits: FactSplits, config: PracticeDataConfig, extra_facts: Sequence[Fact] = ()) -> None:
        self.splits, self.config, self._extra_facts = splits, config, extra_facts
        self._formatter = QuestionFormatter(splits)
        self._casual_templates = yaml.safe_load(PROMPTS.read_templates("casual.yaml")["casual.yaml"])
        self._defined_names = {name.lower() for name in splits.index.by_name}

    def __iter__(self) -> Iterator[AugmentedTask]:
        rng, facts = random.Random(0), self.splits.demonstration_facts
        train_fact_ids = {fact.id for fact in self.splits.train_facts}
        all_facts = interleave_by_kind([*facts, *self._extra_facts], MAX_FACT_REPEATS)
        train_facts = interleave_by_kind([fact for fact in facts if fact.id in train_fact_ids], MAX_FACT_REPEATS)
        while fact := (rng.random() < self.config.studied and next(train_facts, None)) or next(all_facts, None):
            yield self._augment_fact(fact, rng)
            # Only some kinds apply to a nonexistent name, so their sampling probability is scaled up.
            if fact.kind in _MISSING_SYMBOL_KINDS and rng.random() < 1.5 * self.config.missing:
                yield self._build_missing_symbol_task(fact, rng)

    def _augment_fact(self, fact: Fact, rng: random.Random) -> AugmentedTask:
        label, detail = "" if fact.kind in NAME_ANSWER_KINDS else fact.label, fact.ground_truth.detail
        is_casual = rng.random() < self.config.casual
        if is_casual and "." not in label and rng.random() < MISCASED_SHARE:
            label = label.lower()
        if is_casual and fact.kind == "docstring" and rng.random() < 0.4:
            detail = " ".join(detail.rstrip(".").split()[: rng.randint(6, 12)])
            detail = detail[0].lower() + detail[1:] if rng.random() < 0.4 else detail
        query = SearchQuery(fact.kind, label, detail)
        return AugmentedTask(
            self._formatter.build_task(fact, self._format_question(query, is_casual, rng)), query, fact
        )

    def _build_missing_symbol_task(self, reference_fact: Fact, rng: random.Random) -> AugmentedTask:
        symbols = self.splits.index.symbols
        name, words = reference_fact.symbol.name, []
        while name.lower() in self._defined_names:
            words += [rng.choice(_split_identifier(rng.choice(symbols).name)) for _ in range(2)]
            name = "".join(map(str.title, words)) if reference_fact.symbol.kind == "class" else "_".join(words)
        query = SearchQuery(reference_fact.kind, name, "")
        question = self._format_question(query, rng.random() < self.config.casual, rng)
        return AugmentedTask(
            Task(
                id=f"missing-{compute_hash(question)}",
                question=question,
                answer=NOT_FOUND,
                kind="missing",
                match="absent",
            ),
            query,
            None,
        )

    def _format_question(self, query: SearchQuery, is_casual: bool, rng: random.Random) -> str:
        casual_templates, label = self._casual_templates, query.label
        extra_templates = casual_templates["wordings"].get(query.kind, []) if is_casual else []
        template = rng.choice(self._formatter.get_question_templates(query.kind) + extra_templates)
        if not is_casual:
            return template.format(name=label, detail=query.detail)
        owner, _, name = label.rpartition(".")
        if owner.isidentifier() and owner[0].isupper() and rng.random() < 0.45:
            label = rng.choice(casual_templates["members"]).format(owner=owner, name=name)
            template = template.replace("`", "")
        elif rng.random() < 0.7:
            template = template.replace("`", "")
        if rng.random() < 0.5:
            template = template[0].lower() + template[1:]
        if rng.random() < 0.4:
            template = template.rstrip("?.")
        prefix, suffix = (_sample_affix(casual_templates[side], rng) for side in ("before", "after"))
        other_name = rng.choice(self.splits.demonstration_facts).symbol.name
        corpus_name = self.splits.index.corpus.name
        return (prefix + template + suffix).format(
            name=label, detail=query.detail, corpus=corpus_name, other=other_name
        )


def _sample_affix(affixes: Sequence[str], rng: random.Random) -> str:
    affix = rng.choice(affixes)
    return affix if rng.random() < 0.35 else ""


def _split_identifier(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name)] or ["item"]
