"""Closed-book question-answer pairs from the syntax tree."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...environments.task import Task
from ...recipes.data import AstDataConfig
from ..facts.questions import QuestionFormatter, build_recall_reasoning
from ..source import CorpusSource, GenerationStats


@dataclass
class FactQASource(CorpusSource):
    name = "ast"
    record_type = Task

    config: AstDataConfig
    thinking: bool

    def get_cache_inputs(self) -> object:
        return self.corpus.get_split_inputs(), self.config.recall and (self.models.get_base_identity(), self.thinking)

    def generate_records(self, stats: GenerationStats) -> Iterator[Task]:
        splits, redactor = self.corpus.get_splits(), self.corpus.get_redactor()
        formatter = QuestionFormatter(splits)
        adds_reasoning = self.config.recall and self.models.get_renderer().thinking
        for fact in splits.new_train_facts:
            reasoning_fields = (
                {"reasoning": build_recall_reasoning(fact, redactor.redacted_corpus)} if adds_reasoning else {}
            )
            yield from stats.count_kept(
                task.model_copy(update=reasoning_fields) for task in formatter.build_qa_pairs(fact)
            )
