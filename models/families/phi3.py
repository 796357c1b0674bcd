"""Phi-3 and Phi-4, with fused projections. Checkpoints with LongRoPE take the plain path."""

from ..compilation import GatedMlp
from .base import ModelFamily


class Phi3Family(ModelFamily):
    model_types = frozenset({"phi3"})
    gated_mlps = (GatedMlp("Phi3MLP", ("gate_up_proj",), activation="activation_fn"),)
