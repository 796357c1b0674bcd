"""The model that a run trains and evaluates, as its harness prompts it."""

import sys
from functools import cached_property

from ..models.chat.renderer import Renderer
from ..models.pretrained import PretrainedModelRef
from ..recipes.schema import HarnessConfig


class PolicyModel:
    def __init__(self, name: str, harness: HarnessConfig, revision: str | None = None) -> None:
        self.name, self.harness, self._revision = name, harness, revision
        self._renderers: dict[bool, Renderer] = {}

    @cached_property
    def base(self) -> PretrainedModelRef:
        """Resolved on first use, because an exam of hosted models needs no local one."""
        return PretrainedModelRef.resolve_name(self.name, self._revision)

    @property
    def identity(self) -> object:
        """The inputs that determine the base model's replies, for cache keys."""
        return self.base.identity, self.harness

    @property
    def context_tokens(self) -> int:
        """The token limit for prompt plus reply."""
        return min(get_max_context_tokens(self.base), self.harness.context_tokens)

    def get_renderer(self, thinking: bool | None = None) -> Renderer:
        """Return the renderer for `thinking`, which defaults to `harness.thinking`."""
        thinking = self.harness.thinking if thinking is None else thinking
        if thinking not in self._renderers:
            self._renderers[thinking] = Renderer(
                self.base.tokenizer, self.harness.protocol, thinking, eos_token_ids=self.base.eos_token_ids
            )
        return self._renderers[thinking]

    def compute_flops(self, token_count: float) -> float:
        """Return the FLOPs of a forward pass over `token_count` tokens."""
        return compute_forward_flops(self.base.parameters, token_count)


def compute_forward_flops(parameter_count: float, token_count: float) -> float:
    return 2.0 * parameter_count * token_count


def get_max_context_tokens(model: PretrainedModelRef) -> int:
    return model.config.get("max_position_embeddings", sys.maxsize)
