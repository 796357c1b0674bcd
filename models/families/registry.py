"""Finds the family of a transformers config."""

from transformers import PreTrainedConfig

from .base import ModelFamily
from .gemma3 import Gemma3Family
from .granite import GraniteFamily
from .llama import LlamaFamily
from .mistral import MistralFamily
from .olmo2 import Olmo2Family
from .phi3 import Phi3Family
from .qwen import QwenFamily
from .qwen3_5 import Qwen35Family
from .qwen3_moe import Qwen3MoeFamily

FAMILIES: list[ModelFamily] = [
    Gemma3Family(),
    GraniteFamily(),
    LlamaFamily(),
    MistralFamily(),
    Olmo2Family(),
    Phi3Family(),
    QwenFamily(),
    Qwen35Family(),
    Qwen3MoeFamily(),
]
_PLAIN_FAMILY = ModelFamily()


def get_family(config: PreTrainedConfig) -> ModelFamily:
    """Return the family of the text config `config`, or the plain path's if none lists its `model_type`."""
    return next((family for family in FAMILIES if config.model_type in family.model_types), _PLAIN_FAMILY)


def uses_plain_path(config: PreTrainedConfig) -> bool:
    """Return whether the model of `config` runs through stock transformers, one sequence at a time."""
    return get_family(config).get_plain_path_reason(config) is not None
