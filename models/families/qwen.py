"""Qwen2, Qwen2.5 and Qwen3."""

from ..compilation import GatedMlp
from .base import ModelFamily


class QwenFamily(ModelFamily):
    model_types = frozenset({"qwen2", "qwen3"})
    gated_mlps = (GatedMlp("Qwen2MLP"), GatedMlp("Qwen3MLP"))
