"""Fits a forward pass into memory, recomputing activations only as far as it must."""

import math
import os
from functools import cached_property

import torch
from accelerate.utils import gather
from transformers import PreTrainedConfig, PreTrainedModel

from ..core.container_limits import get_available_memory
from ..core.hardware import Hardware, get_free_gpu_bytes
from ..models.compilation import can_fuse
from ..models.families.registry import get_family, uses_plain_path
from ..models.modules import get_decoder_layers

PACK_TOKENS = {"cpu": (1280, 1280), "cuda": (2048, 8192)}
"""The minimum and the maximum. Between them, a pack is as large as fits with nothing recomputed."""
ACTIVATION_SHARE = {"cpu": 0.5, "cuda": 0.8}
"""Of the memory that weights and optimizer leave. The rest is for the loss, one layer's backward, and slack."""


PLAIN_LOGIT_COPIES = 4
"""On the plain path: the logits, the input of a soft cap, and the gradient of each."""


def get_checkpointed_token_bytes(config: PreTrainedConfig, hardware: Hardware) -> int:
    """Return the activation bytes per token with every layer recomputed: each layer's input, and one layer's rest."""
    layer_inputs = config.num_hidden_layers * config.hidden_size
    value_count = layer_inputs + _count_layer_activations(config, torch.device(hardware.device))
    if uses_plain_path(config):
        value_count += PLAIN_LOGIT_COPIES * config.vocab_size
    return value_count * hardware.dtype.itemsize


def _count_layer_activations(config: PreTrainedConfig, device: torch.device) -> int:
    """Return an estimate of the values that one layer saves for backward, per token."""
    family, is_fused = get_family(config), can_fuse(device) and not uses_plain_path(config)
    mlp_width = family.estimate_memory(config).mlp_width
    value_count = (16 if is_fused else 24) * config.hidden_size + (3 if is_fused else 4) * mlp_width
    return value_count + family.count_extra_activations(config, device)


class MemoryPlan:
    def __init__(self, model: PreTrainedModel, hardware: Hardware) -> None:
        self._model, self._hardware = model, hardware
        self._can_checkpoint = model.supports_gradient_checkpointing
        if self._can_checkpoint:
            model.activation_checkpointing_enable({"use_reentrant": False})
            # Only reentrant checkpoints need this hook, and it would add a backward pass through the first layer.
            model.disable_input_require_grads()

    @property
    def pack_tokens(self) -> int:
        if uses_plain_path(self._model.config):
            # One sequence per pack, so that every rank makes the same number of forward passes.
            return 1
        minimum, maximum = PACK_TOKENS[self._model.device.type]
        fitting_tokens = self._layer_tokens // self._model.config.num_hidden_layers
        return self._hardware.pack_tokens or min(max(fitting_tokens, minimum), maximum)

    def configure_checkpointing(self, tokens: int) -> None:
        """Recompute as few layers as a pack of `tokens` tokens allows."""
        if not self._can_checkpoint:
            return
        # The plain path's attention may keep quadratic activations, which the estimate leaves out.
        fitting_count = 0 if uses_plain_path(self._model.config) else self._layer_tokens // tokens
        stored_count = {True: 0, False: math.inf, None: fitting_count}[self._hardware.checkpointing]
        layers = get_decoder_layers(self._model)
        for depth, layer in enumerate(reversed(list(layers))):
            layer.gradient_checkpointing = depth >= stored_count

    @cached_property
    def _layer_tokens(self) -> int:
        """How many times one layer can keep one token's activations for backward."""
        model, config = self._model, self._model.config
        trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
        spare_bytes = (self._get_free_bytes() - 12 * trainable) * ACTIVATION_SHARE[model.device.type]
        return int(spare_bytes / (_count_layer_activations(config, model.device) * model.dtype.itemsize))

    def _get_free_bytes(self) -> float:
        """Return the minimum over the ranks, which must all recompute the same layers."""
        if self._model.device.type == "cuda":
            free_bytes = get_free_gpu_bytes()
        else:
            free_bytes = get_available_memory() / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        free_bytes_by_rank = gather(torch.tensor([float(free_bytes)], device=self._model.device))
        assert isinstance(free_bytes_by_rank, torch.Tensor)
        return float(free_bytes_by_rank.min())
