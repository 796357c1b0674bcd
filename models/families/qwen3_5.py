"""Qwen3.5, with its linear-attention layer split so that a layout determines the token order."""

import importlib.util
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen3_5

from ..compilation import GatedMlp, can_fuse, compile_on_cuda
from ..kernel_checks import CheckedKernel
from .base import MemoryEstimate, ModelFamily

if TYPE_CHECKING:
    from ..attention.layout import AttentionLayout


type DeltaRule = Callable[..., tuple[Tensor, Tensor]]


class Qwen35Family(ModelFamily):
    # The types with experts have the same recurrent layers, and so the same cache.
    model_types = frozenset({"qwen3_5_text", "qwen3_5_moe_text", "qwen3_next"})
    gated_mlps = (GatedMlp("Qwen3_5MLP"),)

    def get_plain_path_reason(self, config: PreTrainedConfig) -> str | None:
        if config.model_type != "qwen3_5_text":
            return f"packing doesn't cover the linear attention of the type '{config.model_type}'"
        return super().get_plain_path_reason(config)

    def prepare_model(self, model: PreTrainedModel) -> None:
        for module in model.modules():
            if isinstance(module, qwen3_5.Qwen3_5GatedDeltaNet):
                # A kernel swap in transformers would reset a patched `forward`, and sequences would share state.
                module.__class__ = LinearAttention
        super().prepare_model(model)

    def estimate_memory(self, config: PreTrainedConfig) -> MemoryEstimate:
        state_layer_count = config.layer_types.count("linear_attention")
        value_width = config.linear_num_value_heads * config.linear_value_head_dim
        conv_width = 2 * config.linear_num_key_heads * config.linear_key_head_dim + value_width
        return replace(
            super().estimate_memory(config),
            attention_layer_count=config.num_hidden_layers - state_layer_count,
            state_layer_count=state_layer_count,
            conv_state_size=conv_width * (config.linear_conv_kernel_dim - 1),
            recurrent_state_size=value_width * config.linear_key_head_dim,
        )

    def count_extra_activations(self, config: PreTrainedConfig, device: torch.device) -> int:
        has_kernels = can_fuse(device) and importlib.util.find_spec("fla") is not None
        return 64 * config.hidden_size if "linear_attention" in config.layer_types and not has_kernels else 0


class LinearAttention(qwen3_5.Qwen3_5GatedDeltaNet):
    def forward(
        self, hidden_states: Tensor, *args: Any, layout: "AttentionLayout | None" = None, **options: Any
    ) -> Tensor:
        if layout is None:
            return super().forward(hidden_states, *args, **options)
        hidden = hidden_states[0]
        gates = _compute_gates(self.in_proj_a(hidden), self.in_proj_b(hidden), self.A_log, self.dt_bias)
        output = layout.compute_linear_attention(self, self.in_proj_qkv(hidden), gates).reshape(-1, self.head_v_dim)
        gated = self.norm(output, self.in_proj_z(hidden).reshape(-1, self.head_v_dim))
        return self.out_proj(gated.reshape(1, len(hidden), -1))

    @property
    def conv_history_length(self) -> int:
        """The number of preceding tokens that the convolution reads."""
        return self.conv_kernel_size - 1

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.num_v_heads, self.head_k_dim, self.head_v_dim

    def apply_delta_rule(self, window: Tensor, gates: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the outputs and final states of [batch, tokens, ...].

        Each row of `window` starts `conv_history_length` tokens early.
        A token whose gates are zero leaves the state unchanged.
        """
        query, key, value = _apply_convolution(self, window)
        decay, beta = gates.unbind(2)
        is_step = query.shape[1] == 1 and not torch.is_grad_enabled()
        return (_RECURRENT_RULE if is_step else _CHUNKED_RULE)(query, key, value, decay, beta, state)


def _apply_delta_rule(
    rule: DeltaRule, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    options: dict[str, Tensor | int | None] = {
        "initial_state": state,
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }
    if query.device.type == "cpu":
        # The reference code pads to whole chunks, and its work within a chunk is quadratic.
        options["chunk_size"] = min(query.shape[1], 64)
    return rule(query, key, value, g=decay, beta=beta, **options)


def get_reference_rule(rule: DeltaRule) -> DeltaRule:
    """Return the PyTorch implementation under transformers' dispatch decorators, of which one may be a module."""
    if isinstance(rule, torch.nn.Module):
        (rule,) = filter(inspect.isfunction, inspect.getclosurevars(rule.forward).nonlocals.values())
    return inspect.unwrap(rule)


def _build_checked_rule(name: str, rule: DeltaRule) -> DeltaRule:
    """Wrap `rule`, which transformers dispatches to flash-linear-attention on a GPU, in a first-use check."""
    stock = partial(_apply_delta_rule, get_reference_rule(rule))
    kernel = CheckedKernel(f"flash-linear-attention's {name}", partial(_apply_delta_rule, rule), stock)
    return lambda query, *others: (stock if query.device.type == "cpu" else kernel)(query, *others)


_CHUNKED_RULE = _build_checked_rule("chunked delta rule", qwen3_5.torch_chunk_gated_delta_rule)
_RECURRENT_RULE = _build_checked_rule("recurrent delta rule", qwen3_5.torch_recurrent_gated_delta_rule)


@compile_on_cuda
def _compute_gates(decay: Tensor, beta: Tensor, log_rate: Tensor, bias: Tensor) -> Tensor:
    return torch.stack([-log_rate.float().exp() * F.softplus(decay.float() + bias), beta.float().sigmoid()], 1)


@compile_on_cuda
def _apply_convolution(layer: LinearAttention, window: Tensor) -> list[Tensor]:
    conv_weights = layer.conv1d.weight[:, 0].T.contiguous().float()
    token_count = window.shape[1] - layer.conv_history_length
    convolved = window[:, :token_count] * conv_weights[0]
    for shift in range(1, len(conv_weights)):
        convolved = torch.addcmul(convolved, window[:, shift : shift + token_count], conv_weights[shift])
    parts = F.silu(convolved).to(window.dtype).split([layer.key_dim, layer.key_dim, layer.value_dim], -1)
    head_counts = layer.num_k_heads, layer.num_k_heads, layer.num_v_heads
    return [part.contiguous().unflatten(-1, (count, -1)) for part, count in zip(parts, head_counts, strict=True)]
