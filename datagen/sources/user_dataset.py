"""A user's own data set as a source: raw text or chats for `cpt` and `sft`, prompts for `opd`, or tasks for `rl`."""

import random
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from pydantic import ValidationError

from ...core.errors import DataError
from ...core.hashing import compute_cached_file_hash
from ...core.io import JsonObject
from ...corpus.secrets.masking import mask_secrets
from ...environments.base import Environment
from ...environments.conversation import Conversation
from ...environments.registry import has_plugin_environment
from ...environments.task import Task
from ...models.chat.messages import Message
from ...recipes.data import UserDatasetConfig
from ...recipes.stages import DistillationConfig, PromptMix, TaskMix
from ..contamination import ContaminationFilter
from ..facts.questions import QuestionFormatter
from ..source import CorpusSource, GenerationStats, ModelRole, Record, TextRecord
from ..user_data.chats import has_chat_columns, parse_chat, parse_text
from ..user_data.columns import list_column_names, normalize_row, select_columns
from ..user_data.masking import mask_conversation, mask_strings
from ..user_data.readers import fetch_data_file, is_text_file, read_rows

VERSION = 1
MASKED_LABEL = "with a masked secret"
_MAPPING_HINT = "To map other columns, set datasets.NAME.columns.prompt=COLUMN and so on."


def iter_parsed_rows[Value](
    config: UserDatasetConfig, parse_row: Callable[[JsonObject], Value], filter_counts: Counter[str]
) -> Iterator[Value]:
    """Yield `parse_row` of each non-empty row. Raise DataError with the row's location unless `config.skip_invalid`."""
    rows = ((location, normalize_row(row)) for location, row in read_rows(config, list_column_names(config.columns)))
    for location, row in islice(((location, row) for location, row in rows if row), config.limit):
        try:
            yield parse_row(row)
        except (DataError, ValidationError) as error:
            if not config.skip_invalid:
                # Not chained: pydantic's message includes the value, which may be a secret.
                raise DataError(f"{location}: {_describe_error(error)}") from None
            filter_counts["invalid"] += 1


def _describe_error(error: DataError | ValidationError) -> str:
    if isinstance(error, DataError):
        return str(error)
    details = error.errors()[0]
    return f"`{'.'.join(map(str, details['loc']))}` is invalid: {details['msg']}."


@dataclass
class UserSource(CorpusSource):
    """The file is read only on demand, so that a finished run can be evaluated without it."""

    is_replayed = False
    quotes_corpus = False
    name_prefix = "user"

    dataset_name: str
    config: UserDatasetConfig

    def __post_init__(self) -> None:
        self.name, self.mix_name = f"{self.name_prefix}-{self.dataset_name}", self.dataset_name

    def get_cache_inputs(self) -> object:
        path = fetch_data_file(self.config)
        options = self.config.model_dump(exclude={"path"}), path.suffix.lower()
        return VERSION, compute_cached_file_hash(path), options, self.corpus.get_split_inputs()

    def generate_records(self, stats: GenerationStats) -> Iterator[Record]:
        # The builder's filter knows a user's exam. The questions of a generated exam can occur only in a user's data.
        generated_exam = QuestionFormatter(self.corpus.get_splits()).build_exam()
        exam_filter = ContaminationFilter(generated_exam, lambda _: False)
        return exam_filter.filter_rows(stats.count_kept(self._iter_records(stats.filter_counts)), stats.filter_counts)

    @abstractmethod
    def _iter_records(self, filter_counts: Counter[str]) -> Iterable[Record]: ...

    def _reject_text_file(self) -> None:
        if is_text_file(self.config):
            raise DataError(f"{self.config.path} is raw text, which only `cpt` and `sft` take. Use JSONL or CSV.")


@dataclass
class UserChatSource(UserSource):
    system_prompt: str | None

    def _finish_chat(self, conversation: Conversation, filter_counts: Counter[str]) -> Conversation:
        """Mask secrets, and prepend `system_prompt` unless `conversation` has its own."""
        masked = mask_conversation(conversation)
        if masked != conversation:
            filter_counts[MASKED_LABEL] += 1
        if self.system_prompt and masked.messages[0].role != "system":
            masked.messages.insert(0, Message(role="system", content=self.system_prompt))
        return masked


class UserSupervisedSource(UserChatSource):
    @cached_property
    def record_type(self) -> type[TextRecord] | type[Conversation]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The type of the first valid row, which all rows must have."""
        record = next(iter_parsed_rows(self.config, self._parse_record, Counter()), None)
        if record is None:
            raise DataError(f"The dataset {self.config.path} has no valid rows.")
        return Conversation if isinstance(record, Conversation) else TextRecord

    def _iter_records(self, filter_counts: Counter[str]) -> Iterator[Record]:
        for record in iter_parsed_rows(self.config, self._parse_matching_record, filter_counts):
            if isinstance(record, Conversation):
                yield self._finish_chat(record, filter_counts)
            elif (text := self._redact_text(record, filter_counts)).strip():
                yield TextRecord(path=mask_secrets(record["path"]) or self.dataset_name, text=text)

    def _parse_matching_record(self, row: JsonObject) -> TextRecord | Conversation:
        record = self._parse_record(row)
        if isinstance(record, Conversation) != (self.record_type is Conversation):
            raise DataError("raw text and chats are in one file. Put each in a dataset of its own.")
        return record

    def _parse_record(self, row: JsonObject) -> TextRecord | Conversation:
        fields = select_columns(row, self.config.columns)
        if has_chat_columns(fields):
            conversation = parse_chat(fields)
            if not any(message.role == "assistant" and message.is_target for message in conversation.messages):
                raise DataError("the chat has no completion or assistant message to train on.")
            return conversation
        if "text" not in fields or "completion" in fields:
            raise DataError(
                f"expected `text`, `messages`, or `prompt` and `completion`, but the row has: {', '.join(row)}. "
                + _MAPPING_HINT
            )
        return TextRecord(path=parse_text(fields.get("path", "")), text=parse_text(fields["text"]))

    def _redact_text(self, record: TextRecord, filter_counts: Counter[str]) -> str:
        """Mask secrets and remove the lines that name a held-out symbol, as for a document of the corpus."""
        text, splits = mask_secrets(record["text"], record["path"]), self.corpus.get_splits()
        if text != record["text"]:
            filter_counts[MASKED_LABEL] += 1
        lines = text.split("\n")
        kept_lines = [line for line in lines if not splits.mentions_held_out_symbol(line)]
        filter_counts += Counter({"lines that name a kept-out symbol": len(lines) - len(kept_lines)})
        return "\n".join(kept_lines)


@dataclass
class UserPromptSource(UserChatSource):
    name_prefix = "prompts-user"
    mix_type = PromptMix
    record_type = Conversation

    stage: DistillationConfig

    def get_cache_inputs(self) -> object:
        return super().get_cache_inputs(), self.stage.get_prompt_count(self.mix_name)

    def _iter_records(self, filter_counts: Counter[str]) -> Iterator[Conversation]:
        self._reject_text_file()
        prompts = list(iter_parsed_rows(self.config, self._parse_prompt, filter_counts))
        if len(prompts) > (prompt_count := self.stage.get_prompt_count(self.mix_name)):
            prompts = random.Random(0).sample(prompts, prompt_count)
        return (self._finish_chat(prompt, filter_counts) for prompt in prompts)

    def _parse_prompt(self, row: JsonObject) -> Conversation:
        """Return the messages of `row` up to the last user message."""
        fields = select_columns(row, self.config.columns)
        if not has_chat_columns(fields):
            if not fields.keys() & {"text", "input"}:
                raise DataError(f"expected `prompt` or `messages`, but the row has: {', '.join(row)}. {_MAPPING_HINT}")
            fields = {"prompt": fields.get("text", fields.get("input"))}
        conversation = parse_chat(fields)
        while conversation.messages[-1].role != "user":
            conversation.messages.pop()
        return conversation


@dataclass
class UserTaskSource(UserSource):
    name_prefix = "tasks-user"
    mix_type = TaskMix
    record_type = Task

    parse_exam_row: Callable[[JsonObject, str], Task]

    @cached_property
    def required_models(self) -> frozenset[ModelRole]:  # pyright: ignore[reportIncompatibleVariableOverride]
        has_rubrics = any(task.rubric for task in self._iter_tasks(Counter()))
        return frozenset({ModelRole.JUDGE} if has_rubrics else ())

    def check_prerequisites(self) -> None:
        router = self.corpus.get_router()
        tasks_by_environment: dict[Environment, list[Task]] = defaultdict(list)
        for task in self._iter_tasks(Counter()):
            tasks_by_environment[router.get_environment(task)].append(task)
        for environment, tasks in tasks_by_environment.items():
            environment.check_tasks(tasks)

    def _iter_records(self, filter_counts: Counter[str]) -> Iterator[Task]:
        for task in self._iter_tasks(filter_counts):
            row = task.model_dump(mode="json", exclude_defaults=True)
            # Masking could change the answer or the tests, and so the reward.
            if mask_strings(row) == row:
                yield task
            else:
                filter_counts["contains a secret"] += 1

    def _iter_tasks(self, filter_counts: Counter[str]) -> Iterator[Task]:
        self._reject_text_file()
        for row_number, task in enumerate(iter_parsed_rows(self.config, self._parse_task, filter_counts), 1):
            yield task.model_copy(update={"id": f"{self.dataset_name}-{row_number}"})

    def _parse_task(self, row: JsonObject) -> Task:
        fields = select_columns(row, self.config.columns)
        if "problem_statement" in row or row.keys() >= {"prompt", "test"}:
            return self.parse_exam_row(row, self.dataset_name)
        if not has_chat_columns(fields):
            raise DataError(f"expected `question` and `answer`, but the row has: {', '.join(row)}. {_MAPPING_HINT}")
        messages = [message for message in parse_chat(fields).messages if message.role != "system"]
        if [message.role for message in messages] not in (["user"], ["user", "assistant"]):
            raise DataError("a task is one user message, with at most one assistant message as its answer.")
        task = Task(
            id=self.dataset_name,
            question=messages[0].content,
            answer=messages[1].content if messages[1:] else "",
            kind=parse_text(fields.get("kind", "user")),
        )
        if has_plugin_environment(task):
            return task
        exam_row = row | {"question": task.question, "kind": task.kind}
        if task.answer:
            is_answer_list = isinstance(fields.get("completion"), list) and task.answer.startswith("[")
            exam_row["answer"] = fields["completion"] if is_answer_list else task.answer
        return self.parse_exam_row(exam_row, self.dataset_name)
