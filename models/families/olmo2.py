"""OLMo 2."""

from ..compilation import GatedMlp
from .base import ModelFamily


class Olmo2Family(ModelFamily):
    model_types = frozenset({"olmo2"})
    gated_mlps = (GatedMlp("Olmo2MLP"),)
