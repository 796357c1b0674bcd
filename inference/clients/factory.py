"""Creates chat clients for the policy model, and for teachers, judges and hosted arms."""

from functools import partial
from pathlib import Path

from ...core.io import get_cache_directory
from ...models.chat.renderer import Renderer
from ...models.pretrained import PretrainedModelRef
from ...recipes.model import ChatModelConfig, SamplingConfig
from ..engine_manager import EngineManager
from ..policy_model import compute_forward_flops
from .base import CachedChatClient, ChatClient, EngineChatClient


class ChatClientFactory:
    """Creating a client loads no weights: its engine starts with its first request."""

    def __init__(self, engine_manager: EngineManager) -> None:
        self._engine_manager, self.policy = engine_manager, engine_manager.policy
        self._renderers: dict[tuple[PretrainedModelRef, bool], Renderer] = {}

    def create_policy_client(
        self, adapter: Path | None = None, thinking: bool | None = None, **sampling: float
    ) -> EngineChatClient:
        """Return a client for the policy model with `adapter`. `sampling` overrides fields of `harness.sampling`."""
        sampling_config = self.policy.harness.sampling.model_copy(update=sampling)
        return self._create_engine_client(self.policy.base, adapter, thinking, sampling_config)

    def create_chat_client(self, config: ChatModelConfig) -> ChatClient:
        if config.url:
            from .openai import OpenAIChatClient

            return OpenAIChatClient(config)
        return self._create_engine_client(
            PretrainedModelRef.resolve_name(config.model), None, config.thinking, config.sampling
        )

    def create_cached_client(self, client: ChatClient, *identity: object) -> CachedChatClient:
        return CachedChatClient(client, identity, get_cache_directory() / "replies")

    def _create_engine_client(
        self, model: PretrainedModelRef, adapter: Path | None, thinking: bool | None, sampling: SamplingConfig
    ) -> EngineChatClient:
        get_engine = partial(self._engine_manager.bind_engine, model, adapter)
        renderer = self._get_renderer(model, thinking)
        return EngineChatClient(get_engine, renderer, sampling, self._engine_manager.get_context_tokens(model))

    def _get_renderer(self, model: PretrainedModelRef, thinking: bool | None) -> Renderer:
        if model == self.policy.base:
            return self.policy.get_renderer(thinking)
        key = model, self.policy.harness.thinking if thinking is None else thinking
        if key not in self._renderers:
            self._renderers[key] = Renderer(model.tokenizer, "auto", key[1], eos_token_ids=model.eos_token_ids)
        return self._renderers[key]


def compute_chat_flops(config: ChatModelConfig, token_count: float) -> float | None:
    """Return the forward-pass FLOPs for `token_count` tokens, or None for a hosted model of unknown size."""
    parameter_count = config.parameters or (
        None if config.url else PretrainedModelRef.resolve_name(config.model).parameters
    )
    return parameter_count and compute_forward_flops(parameter_count, token_count)
