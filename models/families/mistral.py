"""Mistral, whose sliding window reaches the layouts as an attention option."""

from ..compilation import GatedMlp
from .base import ModelFamily


class MistralFamily(ModelFamily):
    model_types = frozenset({"mistral"})
    gated_mlps = (GatedMlp("MistralMLP"),)
