"""The registered environments, and the router that runs and scores each task in the one that accepts it."""

from dataclasses import replace

from ..agent.loop import StepBudget
from ..inference.clients.base import ChatClient
from .base import DEFAULT_PROMPT_OPTIONS, Environment, EnvironmentContext, PromptOptions, Score
from .citation import CitationEnvironment
from .code_qa import ShortAnswerEnvironment
from .how_to import HowToEnvironment
from .localization import LocalizationEnvironment
from .retrieval import LiteratureEnvironment
from .rollout import GenerationRecorder, Rollout
from .rubric import RubricEnvironment
from .scorers.citation import cites_path, has_read_path
from .task import Task
from .usage import UsageEnvironment

_ENVIRONMENT_TYPES: list[type[Environment]] = []


def register_environment[EnvironmentT: Environment](environment_type: type[EnvironmentT]) -> type[EnvironmentT]:
    """Give `environment_type` the tasks that it accepts, in preference to those registered before it."""
    _ENVIRONMENT_TYPES.append(environment_type)
    return environment_type


def get_environment_type(task: Task) -> type[Environment]:
    return next(candidate for candidate in reversed(_ENVIRONMENT_TYPES) if candidate.accepts_task(task))


def has_plugin_environment(task: Task) -> bool:
    """Return whether an environment that is defined outside this package gets `task`."""
    return not get_environment_type(task).__module__.startswith(f"{__package__}.")


class EnvironmentRouter:
    def __init__(self, context: EnvironmentContext) -> None:
        self.context = context
        self._environments: dict[type[Environment], Environment] = {}

    def get_environment(self, task: Task) -> Environment:
        environment_type = get_environment_type(task)
        if environment_type not in self._environments:
            self._environments[environment_type] = environment_type(self.context)
        return self._environments[environment_type]

    async def run_rollout(
        self,
        client: ChatClient,
        task: Task,
        budget: StepBudget,
        seed: int,
        options: PromptOptions = DEFAULT_PROMPT_OPTIONS,
    ) -> Rollout:
        environment, recorder = self.get_environment(task), GenerationRecorder(client)
        async with environment.open_session(task, options) as session:
            return Rollout(await environment.run_episode(recorder, task, session, budget, seed), recorder.generations)

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        """Score `rollout`. Raise RetryableRequestError if the scorer fails, so that it is unscored, not incorrect."""
        environment, episode = self.get_environment(task), rollout.episode
        if not episode.answer or episode.cut_off:
            criterion_results = {criterion.id: False for criterion in task.rubric}
            score = Score(0, "truncated" if episode.cut_off else "no answer", criterion_results=criterion_results)
        else:
            score = await environment.score_rollout(task, rollout)
        if not (source_paths := environment.get_source_paths(task)):
            return replace(score, read_source=episode.tool_calls > 0)
        read_paths = [path for path in source_paths if has_read_path(episode.messages, path)]
        cited_source = any(cites_path(episode.answer, path, environment.corpus) for path in read_paths)
        return replace(score, read_source=bool(read_paths), cited_source=cited_source)


register_environment(ShortAnswerEnvironment)
register_environment(LocalizationEnvironment)
register_environment(CitationEnvironment)
register_environment(HowToEnvironment)
register_environment(LiteratureEnvironment)
register_environment(RubricEnvironment)
register_environment(UsageEnvironment)
