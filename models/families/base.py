"""What the rest of the project knows about an architecture, with the defaults of a dense decoder."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from ..compilation import GatedMlp, fuse_elementwise
from ..modules import get_decoder_layers, get_linear_shape, get_output_layer
from .module_names import MULTIMODAL_LAYERS, TEXT_ONLY_LAYERS

_EXPERT_MODULE_NAMES = frozenset({"experts", "router", "gate", "gate_proj", "up_proj", "down_proj"})
"""PEFT and vLLM read these names as the fused experts or the router of a mixture of experts."""


class OutputHead(NamedTuple):
    """The map from final hidden states to logits: a linear layer, a division, then a tanh soft cap."""

    weight: Tensor
    bias: Tensor | None = None
    logit_divisor: float = 1
    soft_cap: float | None = None

    def compute_logits(self, hidden: Tensor) -> Tensor:
        logits = F.linear(hidden.to(self.weight.dtype), self.weight, self.bias)
        if self.logit_divisor != 1:
            logits = logits.div_(self.logit_divisor)
        return logits.div_(self.soft_cap).tanh_().mul_(self.soft_cap) if self.soft_cap else logits

    def compute_hidden_gradient(self, logits: Tensor, logit_gradient: Tensor) -> Tensor:
        """Backpropagate `logit_gradient` through the call of `compute_logits` that returned `logits`."""
        if self.soft_cap:
            logit_gradient = logit_gradient * (1 - (logits / self.soft_cap).square_())
        gradient = logit_gradient @ self.weight
        return gradient if self.logit_divisor == 1 else gradient.div_(self.logit_divisor)


@dataclass(frozen=True)
class MemoryEstimate:
    """Sizes in values, not bytes. A sliding-window layer counts as a full one, which is an upper bound."""

    attention_layer_count: int
    kv_width: int
    """The keys and values of one token in one attention layer."""
    mlp_width: int
    """The intermediate width that one token passes through, summed over its active experts."""
    state_layer_count: int = 0
    conv_state_size: int = 0
    recurrent_state_size: int = 0
    """Per sequence and recurrent layer, as is `conv_state_size`. It is stored in float32."""


class ChatFormat(NamedTuple):
    """The names of the vLLM parsers that read a model's tool calls and reasoning."""

    tool_call_parser: str
    reasoning_parser: str | None = None


class ModelFamily:
    """An architecture. A subclass overrides what differs from Llama's. This class itself is the plain path.

    Every `config` is the transformers config of the text layers.
    """

    model_types: frozenset[str] = frozenset()
    gated_mlps: tuple[GatedMlp, ...] = ()
    """The MLP classes whose activation is compiled on a GPU. Other classes keep their stock `forward`."""
    supports_cuda_graphs = True

    def get_plain_path_reason(self, config: PreTrainedConfig) -> str | None:
        """Return why `config` can't use packing and the batched engine, or None if it can."""
        if config.model_type not in self.model_types:
            return f"no model family covers the type '{config.model_type}'"
        for option in ("attention_dropout", "attn_logit_softcapping"):
            if value := getattr(config, option, None):
                return f"packed attention doesn't implement {option}={value}"
        rope = getattr(config, "rope_parameters", None) or {}
        for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
            # transformers derives these frequencies from the largest position of a call, which spans sequences here.
            if (rope_type := parameters.get("rope_type")) in ("dynamic", "longrope"):
                return f"rope_type={rope_type} depends on the length of each sequence"
        return None

    def prepare_model(self, model: PreTrainedModel) -> None:
        """Install the optimized modules of the packed path. Attention layers need no change."""
        fuse_elementwise(model, self.gated_mlps)

    def get_output_head(self, model: PreTrainedModel) -> OutputHead:
        """Return the head for the packed path. Under ZeRO-3 its tensors are valid only within the head's own call."""
        head = get_output_layer(model)
        return OutputHead(head.weight, head.bias)

    def get_lora_targets(self, model: PreTrainedModel) -> dict[str, nn.Module]:
        """Return the linear modules of the decoder layers that get a LoRA, by their names in `model`."""
        layer_modules = set(get_decoder_layers(model).modules())
        modules = {name: module for name, module in model.named_modules() if module in layer_modules}
        has_experts = any(name.endswith(".experts") for name in modules)
        targets = {}
        for name, module in modules.items():
            if not get_linear_shape(module) or (has_experts and _EXPERT_MODULE_NAMES.intersection(name.split("."))):
                continue
            parent_name, _, leaf_name = name.rpartition(".")
            # Mamba's kernels read the weights of a mixer's later projections directly, which would bypass a LoRA.
            is_mamba_mixer = all(hasattr(modules[parent_name], attribute) for attribute in ("A_log", "D"))
            if not is_mamba_mixer or leaf_name == "in_proj":
                targets[name] = module
        return targets

    def get_chat_format(self, chat_template: str) -> ChatFormat:
        """Return the format that `chat_template` renders. Fine-tunes of one architecture differ in their templates."""
        return ChatFormat(
            tool_call_parser="qwen3_coder" if "<function=" in chat_template else "hermes",
            reasoning_parser="qwen3" if "<think>" in chat_template else None,
        )

    def convert_adapter_key(self, key: str, is_multimodal: bool) -> str:
        """Convert `key`, a name in the text-only class, to its name in the checkpoint's own class, which vLLM loads."""
        return key.replace(TEXT_ONLY_LAYERS, MULTIMODAL_LAYERS) if is_multimodal else key

    def count_active_parameters(self, model: PreTrainedModel) -> int:
        """Return the parameters that one token passes through: no input embedding, and only its own experts."""
        config = model.config
        is_tied = getattr(config, "tie_word_embeddings", False)
        count = model.num_parameters(exclude_embeddings=True) + (
            config.vocab_size * config.hidden_size if is_tied else 0
        )
        if active_count := getattr(config, "num_experts_per_tok", None):
            experts = (weight for name, weight in model.named_parameters() if ".experts." in name and weight.ndim == 3)
            count -= sum(weight[0].numel() * (len(weight) - active_count) for weight in experts)
        return count

    def estimate_memory(self, config: PreTrainedConfig) -> MemoryEstimate:
        """Return the cache and activation sizes of `config`. By default every layer counts as attention."""
        head_count = getattr(config, "num_attention_heads", None) or 1
        head_dim = getattr(config, "head_dim", None) or config.hidden_size // head_count
        kv_head_count = getattr(config, "num_key_value_heads", None) or head_count
        dense_width = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
        dense_width = max(dense_width) if isinstance(dense_width, list) else dense_width
        expert_width = getattr(config, "moe_intermediate_size", None) or dense_width
        mlp_width = max(dense_width, expert_width * (getattr(config, "num_experts_per_tok", None) or 0))
        return MemoryEstimate(config.num_hidden_layers, 2 * kv_head_count * head_dim, mlp_width)

    def count_extra_activations(self, config: PreTrainedConfig, device: torch.device) -> int:
        """Return the values per token that one layer saves for backward beyond those of attention and an MLP."""
        return 0
