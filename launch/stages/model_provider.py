"""The models of a run, as data sources use them."""

from ...core.stage_cache import GENERATOR_VERSIONS
from ...environments.scorers.judge import Judge
from ...inference.clients.base import CachedChatClient
from ...inference.clients.factory import compute_chat_flops
from ...models.chat.renderer import Renderer
from ...recipes.model import ChatModelConfig
from ..context import RunContext
from .notes import build_notes, get_notes_inputs
from .teacher_cache import create_teacher_client


class RunModelProvider:
    """Implements `datagen.source.ModelProvider`."""

    def __init__(self, run_context: RunContext) -> None:
        self._run_context, self._policy = run_context, run_context.policy
        self._client_factory = run_context.client_factory
        self.seed = run_context.recipe.seed
        self.teacher_config, self.judge_config = run_context.recipe.teacher, run_context.grader

    def get_base_identity(self) -> object:
        return self._policy.base.identity

    def get_policy_identity(self) -> object:
        return self._policy.identity

    def get_renderer(self) -> Renderer:
        return self._policy.get_renderer()

    def create_student_client(
        self, thinking: bool | None, max_tokens: int, temperature: float | None = None
    ) -> CachedChatClient:
        sampling = {"max_tokens": max_tokens} | ({} if temperature is None else {"temperature": temperature})
        client = self._client_factory.create_policy_client(None, thinking, **sampling)
        identity = self.get_policy_identity(), GENERATOR_VERSIONS["episodes"]
        return self._client_factory.create_cached_client(client, identity, thinking, *sampling.values())

    def create_teacher_client(self, config: ChatModelConfig) -> CachedChatClient:
        return create_teacher_client(self._client_factory, config)

    def create_judge(self) -> Judge:
        return self._run_context.create_judge()

    def compute_flops(self, token_count: int, config: ChatModelConfig | None = None) -> float | None:
        return compute_chat_flops(config, token_count) if config else self._policy.compute_flops(token_count)

    def build_notes(self, kind: str) -> tuple[str, float | None]:
        notes = build_notes(self._run_context, kind)
        return notes["text"], notes["flops"]

    def get_notes_inputs(self, kind: str) -> object:
        return get_notes_inputs(self._run_context, kind)
