"""Granite 4.0. Its decoder applies the embedding, residual and attention multipliers, and its head divides logits."""

from dataclasses import replace

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from ..compilation import GatedMlp
from .base import MemoryEstimate, ModelFamily, OutputHead


class GraniteFamily(ModelFamily):
    model_types = frozenset({"granitemoehybrid"})
    gated_mlps = (GatedMlp("GraniteMoeHybridMLP", ("input_linear",), "output_linear", "activation"),)

    def get_plain_path_reason(self, config: PreTrainedConfig) -> str | None:
        if _count_mamba_layers(config):
            return "it has Mamba layers"
        if config.num_local_experts:
            return f"it has num_local_experts={config.num_local_experts}"
        return super().get_plain_path_reason(config)

    def get_output_head(self, model: PreTrainedModel) -> OutputHead:
        return super().get_output_head(model)._replace(logit_divisor=model.config.logits_scaling)

    def estimate_memory(self, config: PreTrainedConfig) -> MemoryEstimate:
        mamba_layer_count, inner_width = _count_mamba_layers(config), config.mamba_expand * config.hidden_size
        expert_width = config.num_experts_per_tok * config.intermediate_size if config.num_local_experts else 0
        conv_width = inner_width + 2 * config.mamba_n_groups * config.mamba_d_state
        return replace(
            super().estimate_memory(config),
            attention_layer_count=config.num_hidden_layers - mamba_layer_count,
            mlp_width=config.shared_intermediate_size + expert_width,
            state_layer_count=mamba_layer_count,
            conv_state_size=conv_width * (config.mamba_d_conv - 1),
            recurrent_state_size=inner_width * config.mamba_d_state,
        )

    def count_extra_activations(self, config: PreTrainedConfig, device: torch.device) -> int:
        # Without Mamba's kernels, the scan keeps float32 matrices of chunk length squared for each head.
        return 8 * config.mamba_n_heads * config.mamba_chunk_size if _count_mamba_layers(config) else 0


def _count_mamba_layers(config: PreTrainedConfig) -> int:
    return sum(layer_type != "full_attention" for layer_type in config.layers_block_type)
