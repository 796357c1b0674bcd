"""Sizes vLLM for a model and a device, with vLLM's block arithmetic, before anything is loaded."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..models.pretrained import PretrainedModelRef

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

GIB = 2**30
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
SEQUENCE_COUNTS = (256, 192, 128, 96, 64, 48, 32, 24, 16, 12, 8, 4, 2, 1)
BLOCK_ALIGNMENT_TOKENS = 16
STATE_BLOCKS_PER_GROUP = 3
"""With prefix caching a request holds its previous recurrent state, its current one and one prefill checkpoint."""
TYPICAL_SEQUENCE_TOKENS = 2048
"""`max_num_seqs` is the number of sequences of this length that the cache holds. vLLM preempts when they grow."""
RUNTIME_BYTES = 3 * GIB // 2
"""The CUDA context, CUDA graphs and kernel workspaces."""
HEADROOM_SHARE = 0.04
"""Of the device, left unclaimed against fragmentation."""
CONTEXT_STEP_TOKENS = 1024


@dataclass(frozen=True)
class PagedCacheLayout:
    """vLLM's paged cache: layers form groups of equal size, and a block holds one page for each layer of a group."""

    block_tokens: int
    block_bytes: int
    attention_group_count: int
    state_group_count: int

    @classmethod
    def from_config(cls, config: "PreTrainedConfig", item_bytes: int) -> "PagedCacheLayout":
        """Derive the layout from a transformers text `config` and the size of one cached value."""
        from ..models.families.registry import get_family

        memory = get_family(config).estimate_memory(config)
        state_layer_count, attention_layer_count = memory.state_layer_count, max(1, memory.attention_layer_count)
        token_bytes = memory.kv_width * item_bytes
        if not state_layer_count:
            return cls(BLOCK_ALIGNMENT_TOKENS, BLOCK_ALIGNMENT_TOKENS * token_bytes * attention_layer_count, 1, 0)
        state_bytes = memory.conv_state_size * item_bytes + memory.recurrent_state_size * 4
        # An attention page is enlarged until a recurrent state fits in it.
        block_tokens = BLOCK_ALIGNMENT_TOKENS * math.ceil(state_bytes / (BLOCK_ALIGNMENT_TOKENS * token_bytes))
        group_size = min(attention_layer_count, state_layer_count)
        group_counts = (math.ceil(count / group_size) for count in (attention_layer_count, state_layer_count))
        return cls(block_tokens, block_tokens * token_bytes * group_size, *group_counts)

    def count_blocks(self, token_count: int) -> int:
        """Return the blocks that one request of `token_count` tokens holds."""
        attention_blocks = self.attention_group_count * math.ceil(token_count / self.block_tokens)
        return attention_blocks + self.state_group_count * STATE_BLOCKS_PER_GROUP

    def count_tokens(self, block_count: int) -> int:
        """Return the length of the longest request that `block_count` blocks hold."""
        return max(0, block_count - self.count_blocks(0)) // self.attention_group_count * self.block_tokens


@dataclass(frozen=True)
class VllmPlan:
    """Arguments of `vllm.LLM`, under their names there."""

    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    max_lora_rank: int
    gpu_memory_utilization: float
    language_model_only: bool
    enable_sleep_mode: bool


@dataclass(frozen=True)
class DeviceBudget:
    total_bytes: int
    free_bytes: int
    """Not held by other processes."""
    training_bytes: int = 0
    """Held by the trainer while vLLM samples for it: weights, adapter and optimizer state."""
    enable_sleep_mode: bool = False


def get_max_lora_rank(rank: int) -> int:
    """Return the smallest `max_lora_rank` that vLLM accepts for `rank`. Its default of 16 refuses larger adapters."""
    if rank > LORA_RANKS[-1]:
        raise ConfigError(
            f"vLLM serves LoRA ranks up to {LORA_RANKS[-1]}, not {rank}. "
            "Use --engine transformers, or `export --merged`."
        )
    return next(size for size in LORA_RANKS if size >= rank)


def plan_vllm(
    model: PretrainedModelRef,
    item_bytes: int,
    context_tokens: int,
    rank: int,
    budget: DeviceBudget,
    may_shorten: bool = False,
) -> VllmPlan:
    """Return the plan with the most concurrent sequences whose cache also holds one request of `context_tokens`.

    If there is none, shorten the context if `may_shorten`, and otherwise raise ConfigError with the one that would fit.
    """
    config, lora_rank = model.meta_model.config, get_max_lora_rank(rank)
    layout = PagedCacheLayout.from_config(config, item_bytes)
    weight_bytes = (model.meta_model.num_parameters() + lora_rank * model.adapter_parameters_per_rank) * item_bytes
    engine_bytes = budget.free_bytes - budget.training_bytes - HEADROOM_SHARE * budget.total_bytes
    mlp_width, block_count = model.family.estimate_memory(config).mlp_width, 0
    for sequence_count in SEQUENCE_COUNTS:
        batch_tokens = max(2048, 32 * sequence_count)
        activation_bytes = batch_tokens * (3 * mlp_width + 16 * config.hidden_size) * item_bytes
        # Penalties and top-p keep about six float32 copies of the logits.
        sampler_bytes = sequence_count * config.vocab_size * 6 * 4
        fixed_bytes = weight_bytes + RUNTIME_BYTES + activation_bytes + sampler_bytes
        # vLLM reserves one null block.
        block_count = int((engine_bytes - fixed_bytes) // layout.block_bytes) - 1
        typical_blocks = sequence_count * layout.count_blocks(min(context_tokens, TYPICAL_SEQUENCE_TOKENS))
        if block_count >= max(layout.count_blocks(context_tokens), typical_blocks):
            full_cache_bytes = (sequence_count * layout.count_blocks(context_tokens) + 1) * layout.block_bytes
            return VllmPlan(
                max_model_len=context_tokens,
                max_num_seqs=sequence_count,
                max_num_batched_tokens=batch_tokens,
                max_lora_rank=lora_rank,
                gpu_memory_utilization=min(engine_bytes, fixed_bytes + full_cache_bytes) / budget.total_bytes,
                language_model_only=model.is_multimodal,
                enable_sleep_mode=budget.enable_sleep_mode,
            )
    fitting_tokens = layout.count_tokens(block_count) // CONTEXT_STEP_TOKENS * CONTEXT_STEP_TOKENS
    if may_shorten and fitting_tokens:
        return plan_vllm(model, item_bytes, fitting_tokens, rank, budget)
    cache_bytes = layout.count_blocks(context_tokens) * layout.block_bytes
    beside_training = f", of which training holds {budget.training_bytes / GIB:.1f}" if budget.training_bytes else ""
    remedy = f"Set harness.context_tokens={fitting_tokens}" if fitting_tokens else "Choose a smaller model"
    raise ConfigError(
        f"vLLM does not fit: {model.name} needs {weight_bytes / GIB:.1f} GiB for weights, {cache_bytes / GIB:.1f} for "
        f"a context of {context_tokens:,} tokens and {RUNTIME_BYTES / GIB:.1f} to run. The device has "
        f"{budget.free_bytes / GIB:.1f} GiB free{beside_training}. {remedy}, or run vLLM on another GPU and pass its "
        "address to --engine."
    )
