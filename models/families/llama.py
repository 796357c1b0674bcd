"""Llama, and the models that share its class, such as SmolLM2."""

from ..compilation import GatedMlp
from .base import ModelFamily


class LlamaFamily(ModelFamily):
    model_types = frozenset({"llama"})
    gated_mlps = (GatedMlp("LlamaMLP"),)
