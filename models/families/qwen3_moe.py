"""Qwen3-MoE. Its experts and routers stay frozen, so the LoRA is on attention only."""

from ..compilation import GatedMlp
from .base import ModelFamily


class Qwen3MoeFamily(ModelFamily):
    model_types = frozenset({"qwen3_moe"})
    gated_mlps = (GatedMlp("Qwen3MoeMLP"),)
    # Routing may read expert counts on the host, which a capture forbids.
    supports_cuda_graphs = False
