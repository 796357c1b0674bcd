"""The interface of an environment: the prompt, tools and scorer of one type of task."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ..agent.loop import Episode, StepBudget, build_initial_messages, run_episode
from ..corpus.symbols.index import SymbolIndex
from ..inference.clients.base import ChatClient
from ..models.chat.messages import Message, ToolCall, create_assistant_message
from .rollout import Rollout
from .sandbox import Sandbox
from .scorers.judge import Judge
from .task import Task
from .tools.base import CorpusToolset


@dataclass(frozen=True)
class PromptOptions:
    """The parts of a prompt in which arms differ."""

    notes: str = ""
    terse: bool = False
    rag: bool = False
    """Whether the best BM25 passages for the question precede it."""


DEFAULT_PROMPT_OPTIONS = PromptOptions()


@dataclass(frozen=True)
class EnvironmentContext:
    index: SymbolIndex
    """The whole corpus, against which answers are scored."""
    toolset: CorpusToolset
    """In training, its corpus lacks the held-out symbols."""
    judge: Judge | None = None
    run_code: bool = False
    """Whether strict grading of a rubric runs the answer's Python."""
    sandbox: Sandbox | None = None
    """Runs the whole corpus with its dependencies. None unless `sandbox.python` is set."""


class Session(NamedTuple):
    initial_messages: list[Message]
    toolset: CorpusToolset


@dataclass(frozen=True)
class Score:
    value: float
    """From 0 to 1."""
    outcome: str
    strict_value: float | None = None
    """The value under strict grading, if that can differ."""
    criterion_results: dict[str, bool] = field(default_factory=dict)
    read_source: bool = False
    """Whether a tool showed the task's source. For a task without one, whether any tool was called."""
    cited_source: bool = False
    """Whether the answer also cites that file."""

    @classmethod
    def from_value(cls, value: float) -> "Score":
        return cls(float(value), "pass" if value else "wrong")

    def get_value(self, grading: str) -> float:
        return self.strict_value if grading == "strict" and self.strict_value is not None else self.value


class Environment(ABC):
    """Datagen, RL and evaluation use the same instance type, so they can't disagree on what is correct."""

    has_search_baseline = False
    """Whether `run_search_baseline` is implemented, which the `bm25` arm needs."""

    def __init__(self, context: EnvironmentContext) -> None:
        self.context, self.corpus = context, context.index.corpus

    @staticmethod
    @abstractmethod
    def accepts_task(task: Task) -> bool:
        """Return whether `task` is of this type. Of several environments, the last registered one gets it."""

    @abstractmethod
    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        """Score `rollout`, whose answer is complete. If the scorer itself fails, raise RetryableRequestError."""

    def check_tasks(self, tasks: Sequence[Task]) -> None:  # noqa: B027
        """Raise ConfigError or SandboxError if `tasks` cannot be scored on this machine."""

    def format_question(self, task: Task) -> str:
        """Return the user message of `task`."""
        return task.question

    def has_answer_slot(self, task: Task) -> bool:
        """Return whether the system prompt asks for an `Answer:` line."""
        return False

    def build_messages(self, task: Task, options: PromptOptions = DEFAULT_PROMPT_OPTIONS) -> list[Message]:
        toolset, question = self.context.toolset.restrict_to_task(task), self.format_question(task)
        if options.rag:
            question = toolset.prepend_passages(task.question, question)
        return build_initial_messages(
            toolset.corpus.name,
            question,
            options.notes,
            options.terse,
            self.has_answer_slot(task),
            system_prompt=toolset.harness_config.system_prompt,
        )

    @asynccontextmanager
    async def open_session(self, task: Task, options: PromptOptions) -> AsyncIterator[Session]:
        """Provide the messages and tools of one episode. Override this to set up and tear down its resources."""
        yield Session(self.build_messages(task, options), self.context.toolset.restrict_to_task(task))

    async def run_episode(
        self, client: ChatClient, task: Task, session: Session, budget: StepBudget, seed: int
    ) -> Episode:
        return await run_episode(client, session.initial_messages, session.toolset, budget, seed)

    def get_source_paths(self, task: Task) -> list[str]:
        """Return the files that an answer should rest on."""
        return [task.source.path] if task.source else []

    def compute_metrics(self, task: Task, episode: Episode) -> dict[str, float]:
        """Return further metrics of `episode` for the report, as percentages."""
        return {}

    def run_search_baseline(self, task: Task) -> Episode:
        """Return an episode that answers `task` from one BM25 query, with no model."""
        raise NotImplementedError

    def build_search_episode(self, task: Task, search_output: str, answer: str) -> Episode:
        """Return an episode with one `search` call for `task.question`, for `run_search_baseline`."""
        call = ToolCall(name="search", arguments={"query": task.question})
        messages = [
            *self.build_messages(task),
            Message(role="assistant", content="", calls=[call]),
            Message(role="tool", content=search_output),
            create_assistant_message(answer),
        ]
        return Episode(messages=messages, answer=answer, tool_calls=1)
