"""Splits facts into training, validation and test sets, and selects the held-out symbols."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import get_args

from ..corpus.symbols.index import WORD, SymbolIndex
from ..corpus.symbols.parser import Symbol
from ..recipes.data import AstDataConfig, FactKind
from .facts.extractors import Fact, FactExtractor
from .facts.questions import format_questions, load_question_templates
from .snapshot import CorpusSnapshot, compute_text_hashes, map_shown_callers

MAX_HELD_OUT_SHARE = 0.25
MAX_FACTS_PER_KIND = 2
"""The limit per symbol under a token budget, so that one function's many defaults cannot exhaust the budget."""


class FactSplits:
    """The splits depend on no seed, so runs that differ only in training have the same exam."""

    def __init__(
        self,
        index: SymbolIndex,
        config: AstDataConfig,
        exam_question_count: int,
        count_tokens: Callable[[str], int],
        validation_question_count: int = 0,
        previous_snapshot: CorpusSnapshot | None = None,
    ) -> None:
        """Initialize the splits. With `previous_snapshot`, only the changes since that snapshot are trained on."""
        self.index, self.config, self.previous_snapshot = index, config, previous_snapshot
        self._exam_question_count, self._validation_question_count = exam_question_count, validation_question_count
        self._count_tokens = count_tokens
        self._question_templates = load_question_templates()

    @cached_property
    def facts(self) -> list[Fact]:
        """All facts, in descending order of symbol importance."""
        extractor, kinds = FactExtractor(self.index), self.config.kinds or get_args(FactKind)
        return [fact for symbol in self.index.by_importance for fact in extractor.extract_facts(symbol, kinds)]

    @cached_property
    def held_out_facts(self) -> list[Fact]:
        """One exam fact for each symbol that no training data may mention."""
        symbols = self.index.by_importance
        # Holding out a central symbol would exclude much of the other training data.
        eligible_symbols = {s for s in symbols[len(symbols) // 10 :] if self._can_hold_out(s)}
        max_count = min(self._exam_question_count, int(len(symbols) * MAX_HELD_OUT_SHARE))
        # Symbols that the previous run held out remain held out, so that they need no training now.
        previously_held_out = [
            fact
            for fact in self.facts
            if self.previous_snapshot
            and fact.symbol.name in self.previous_snapshot.hidden
            and self._can_hold_out(fact.symbol)
        ]
        return list(
            islice(
                _deduplicate_by_symbol(
                    chain(
                        interleave_by_kind(previously_held_out),
                        interleave_by_kind(fact for fact in self.facts if fact.symbol in eligible_symbols),
                    )
                ),
                max_count,
            )
        )

    @cached_property
    def held_out_names(self) -> frozenset[str]:
        return frozenset(fact.symbol.name for fact in self.held_out_facts)

    def mentions_held_out_symbol(self, text: str) -> bool:
        return bool(self.held_out_names) and not self.held_out_names.isdisjoint(WORD.findall(text))

    @cached_property
    def trainable_facts(self) -> list[Fact]:
        return [
            fact
            for fact in self.facts
            if not self.mentions_held_out_symbol(f"{fact.label} {fact.ground_truth.answer} {fact.ground_truth.detail}")
        ]

    @cached_property
    def train_facts(self) -> list[Fact]:
        if self.config.token_budget is None:
            return self.trainable_facts
        selected_facts, token_count, fact_counts = [], 0, defaultdict(int)
        for fact in self.trainable_facts:
            fact_counts[fact.symbol, fact.kind] += 1
            if fact_counts[fact.symbol, fact.kind] <= MAX_FACTS_PER_KIND:
                questions = format_questions(self._question_templates, fact, "study")[: self.config.wordings]
                token_count += sum(
                    self._count_tokens(f"{question}\n{fact.ground_truth.answer}") for question in questions
                )
                if token_count > self.config.token_budget:
                    break
                selected_facts.append(fact)
        return selected_facts

    @cached_property
    def new_train_facts(self) -> list[Fact]:
        return [
            fact
            for fact in self.train_facts
            if not self.previous_snapshot or fact.id not in self.previous_snapshot.studied
        ]

    @cached_property
    def test_facts(self) -> dict[str, tuple[str, Fact]]:
        """The part and the fact of each exam question, by the fact's id."""
        changed_ids = {
            fact.id
            for fact in self.train_facts
            if self.previous_snapshot and fact.id not in self.previous_snapshot.facts
        }
        facts_by_part = {
            "studied": (fact for fact in self.train_facts if fact.id not in changed_ids),
            "changed": (fact for fact in self.train_facts if fact.id in changed_ids),
        }
        selected_by_part = {
            part: islice(interleave_by_kind(facts), self._exam_question_count) for part, facts in facts_by_part.items()
        }
        return {
            fact.id: (part, fact)
            for part, facts in (selected_by_part | {"kept-out": self.held_out_facts}).items()
            for fact in facts
        }

    @cached_property
    def validation_facts(self) -> list[Fact]:
        """Facts in neither the exam nor the demonstrations. As in the exam, up to half are training facts."""
        if not self._validation_question_count:
            return []
        train_fact_ids = {fact.id for fact in self.train_facts}
        max_count = min(self._validation_question_count, len(self.trainable_facts) // 4)
        candidates = [fact for fact in self.trainable_facts if fact.id not in self.test_facts]
        train_sample = list(
            islice(interleave_by_kind(fact for fact in candidates if fact.id in train_fact_ids), max_count // 2)
        )
        remaining_candidates = chain(
            interleave_by_kind(fact for fact in candidates if fact.id not in train_fact_ids),
            interleave_by_kind(fact for fact in candidates if fact not in train_sample),
        )
        return train_sample + list(islice(_deduplicate_by_symbol(remaining_candidates), max_count - len(train_sample)))

    @cached_property
    def demonstration_facts(self) -> list[Fact]:
        excluded_ids = {fact.id for fact in self.validation_facts} | (
            self.previous_snapshot.facts if self.previous_snapshot else set()
        )
        return [fact for fact in self.trainable_facts if fact.id not in excluded_ids]

    @cached_property
    def held_out_paths(self) -> frozenset[str]:
        corpus = self.index.corpus
        return frozenset(filter(self.mentions_held_out_symbol, corpus.documents)).union(
            *map(corpus.get_excluded_paper_ids, corpus.targets)
        )

    def is_new(self, path_or_symbol: str) -> bool:
        """Return whether the text of `path_or_symbol` differs from the previous snapshot. True if there is none."""
        if not self.previous_snapshot:
            return True
        return self.previous_snapshot.texts.get(path_or_symbol, "") != self._text_hashes.get(path_or_symbol)

    def build_snapshot(self) -> CorpusSnapshot:
        fact_ids, train_fact_ids = (frozenset(fact.id for fact in facts) for facts in (self.facts, self.train_facts))
        names = frozenset(self.index.by_name) | (self.previous_snapshot.names if self.previous_snapshot else set())
        return CorpusSnapshot(
            texts=self._text_hashes,
            names=names,
            hidden=self.held_out_names,
            facts=fact_ids,
            studied=train_fact_ids,
            callers=map_shown_callers(self.index, self.previous_snapshot),
        )

    @cached_property
    def _text_hashes(self) -> dict[str, str]:
        return compute_text_hashes(self.index)

    def _can_hold_out(self, symbol: Symbol) -> bool:
        """Return whether `symbol` can be held out. Its name must be unambiguous to be excluded from all text."""
        is_distinctive = re.search(r"[^_]_[^_]|[a-z][A-Z]", symbol.name) and not symbol.name.startswith("__")
        is_small = len(self.index.members.get((symbol.path, symbol.local_name), [])) <= 5
        was_trainable = (
            self.previous_snapshot
            and symbol.name in self.previous_snapshot.names
            and symbol.name not in self.previous_snapshot.hidden
        )
        is_unique_word = WORD.fullmatch(symbol.name) is not None and len(self.index.by_name[symbol.name]) == 1
        return not was_trainable and bool(is_distinctive) and is_small and is_unique_word


def interleave_by_kind(facts: Iterable[Fact], repeat_count: int = 1) -> Iterator[Fact]:
    """Return `facts` in a fixed pseudorandom order, round-robin over kinds, each `repeat_count` times."""
    facts_by_kind = defaultdict(list)
    for fact in sorted(facts, key=lambda fact: fact.shuffle_key):
        facts_by_kind[fact.kind].append(fact)
    return filter(
        None, chain.from_iterable(zip_longest(*(facts_by_kind[kind] * repeat_count for kind in sorted(facts_by_kind))))
    )


def _deduplicate_by_symbol(facts: Iterable[Fact]) -> Iterator[Fact]:
    """Yield the first fact of each symbol."""
    seen_symbols = set()
    for fact in facts:
        if fact.symbol not in seen_symbols:
            seen_symbols.add(fact.symbol)
            yield fact
