"""Checks the rows of a previous run against the current corpus, so that no removed text is trained on again."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ...core.io import read_jsonl
from ...corpus.secrets.masking import contains_mask, mask_secrets
from ...environments.conversation import Conversation
from ...environments.tools.files import MAX_LINE_CHARS
from ..facts.extractors import Fact
from ..facts.questions import QuestionFormatter, build_recall_reasoning
from ..redaction import CorpusRedactor
from ..snapshot import get_shown_callers
from ..source import DataSource, GenerationStats, Row
from ..splits import FactSplits
from ..training_corpus import TrainingCorpus

_SOURCE_LINE = re.compile(r"(?:(?P<path>.+?):)??\d+:(?P<text>.*)")
_TOOL_NOTICE = re.compile(r"No (matches|files)\.|\[[\w ]+ not shown\]")
# The parts of a model's prose that may quote source: code, string literals, comments, identifiers and numbers.
_QUOTATION = re.compile(r"""(?s:```.*?```)|`.*?`|".*?"|(?<!\w)'.*?'|(?:#|//) .*|\b\w*(?:_|\d{3}|[^\W\d]\d)\w*""")
_WORD = re.compile(r"\w+")


class ReplayFilter:
    """Each `refresh_*` method returns the row to train on, or None if the row must be dropped."""

    def __init__(self, splits: FactSplits, redactor: CorpusRedactor) -> None:
        assert splits.previous_snapshot is not None
        self._splits, self._snapshot, self._index = splits, splits.previous_snapshot, splits.index
        self._redactor, self._formatter = redactor, QuestionFormatter(splits)
        self._documents = splits.index.corpus.documents

    def refresh_document(self, row: Row) -> Row | None:
        """Read the text of an unchanged file again from the corpus."""
        if row["path"] not in self._documents or self._splits.is_new(row["path"]):
            return None
        return row | {"text": self._redactor.redact_document(self._documents[row["path"]], Counter())}

    def refresh_pair(self, row: Row) -> Row | None:
        """Rebuild a pair from its fact, or keep a model-written pair if all that the model read is unchanged."""
        if not row["fact"]:
            return row if self._is_model_written_pair_current(row) else None
        if not (fact := self._facts.get(row["fact"])):
            return None
        reasoning = build_recall_reasoning(fact, self._redactor.redacted_corpus) if row.get("reasoning") else ""
        return self._formatter.build_task(fact, row["question"]).model_dump() | {"reasoning": reasoning}

    def refresh_episode(self, row: Row) -> Row | None:
        """Keep an episode if its fact still holds and the corpus still has each line that its tools showed."""
        if row["fact"] not in self._facts:
            return None
        for message in row["messages"]:
            if message["role"] == "tool":
                is_current = all(map(self._is_output_line_current, message["content"].split("\n")))
            else:
                paths = (call["arguments"]["path"] for call in message["calls"] if call["name"] == "read_file")
                is_current = all(path in self._documents for path in paths)
            if not is_current or self._mentions_removed_name(message["content"]):
                return None
        return row

    def is_subject_current(self, conversation: Conversation) -> bool:
        """Return whether the definition or file of `conversation` is unchanged, and it names nothing removed."""
        subject = conversation.symbol or conversation.path
        text = "\n".join(f"{message.content} {message.calls}" for message in conversation.messages)
        return bool(subject) and not self._splits.is_new(subject) and not self._mentions_removed_name(text)

    @cached_property
    def _facts(self) -> dict[str, Fact]:
        return {fact.id: fact for fact in self._splits.facts}

    @cached_property
    def _lines(self) -> set[str]:
        """The lines of the corpus, both complete and as `grep` truncates them."""
        lines = {line for document in self._documents.values() for line in document.lines}
        return lines | {line[:MAX_LINE_CHARS] for line in lines if len(line) > MAX_LINE_CHARS} | {""}

    @cached_property
    def _words(self) -> set[str]:
        texts = (self._index.corpus.name, *self._documents, *self._lines)
        return {word for text in texts for word in _WORD.findall(text)}

    @cached_property
    def _removed_names(self) -> set[str]:
        """The identifiers that were defined and now occur nowhere. A plain word could also be prose."""
        return {name for name in self._snapshot.names - self._words if re.search(r"[_\d]|.[A-Z]", name)}

    @cached_property
    def _current_callers(self) -> dict[str, list[str]]:
        index = self._index
        return {
            index.get_qualified_name(s): [index.get_qualified_name(caller) for caller in get_shown_callers(index, s)]
            for s in index.symbols
        }

    def _mentions_removed_name(self, text: str) -> bool:
        return not self._removed_names.isdisjoint(_WORD.findall(text))

    def _is_output_line_current(self, line: str) -> bool:
        if match := _SOURCE_LINE.fullmatch(line):
            return match["text"] in self._lines and (match["path"] is None or match["path"] in self._documents)
        return line in self._documents or _TOOL_NOTICE.fullmatch(line) is not None

    def _is_model_written_pair_current(self, row: Row) -> bool:
        subject = row.get("symbol") or (row.get("source") or {}).get("path")
        text = "\n".join(row.get(key, "") for key in ("question", "reasoning", "answer"))
        if not subject or self._splits.is_new(subject) or self._mentions_removed_name(text) or contains_mask(text):
            return False
        if self._snapshot.callers is not None:
            return not any(map(self._splits.is_new, self._snapshot.callers.get(subject, [])))
        # Without a record of the callers, the pair may quote one that has since been changed or deleted.
        previous_callers = (name for name in self._current_callers.get(subject, []) if name in self._snapshot.texts)
        if any(map(self._splits.is_new, previous_callers)) or mask_secrets(text) != text:
            return False
        quotations = " ".join(_QUOTATION.findall(re.sub(r"```\w+", "```", text)))
        return self._words.issuperset(_WORD.findall(quotations))


class ReplaySource(DataSource):
    """The rows of `source` from a previous run, without those that the new corpus version invalidates."""

    counts_toward_epoch = False

    def __init__(self, source: DataSource, corpus: TrainingCorpus, row_files: Sequence[Path]) -> None:
        self.name = self.mix_name = get_replay_name(source.name)
        self.record_type, self.is_general = source.record_type, source.is_general
        self._source, self._corpus, self._row_files = source, corpus, row_files

    def get_cache_inputs(self) -> object:
        return self._corpus.get_split_inputs(), [file.parent.name for file in self._row_files]

    def generate_records(self, stats: GenerationStats) -> Iterator[Row]:
        replay_filter = ReplayFilter(self._corpus.get_splits(), self._corpus.get_redactor())
        for file in self._row_files:
            for row in self._source.refresh_rows(read_jsonl(file), replay_filter):
                stats.filter_counts["kept" if row else "no longer true"] += 1
                if row:
                    yield row


def get_replay_name(source_name: str) -> str:
    """Return the name of the source that replays `source_name`."""
    return f"replay-{source_name}"
