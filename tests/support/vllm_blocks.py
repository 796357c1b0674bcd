"""Prints what vLLM's own planner makes of a model's cache. Needs vLLM 0.36 or later, but no GPU and no weights.

Usage: vllm_blocks.py MODEL_DIRECTORY CASES, where CASES is a JSON list of [VllmPlan fields, cache bytes].
"""

import json
import os
import sys

os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_NO_USAGE_STATS="1", VLLM_LOGGING_STREAM="ext://sys.stderr")

import torch
from vllm import EngineArgs
from vllm.model_executor.layers.mamba.mamba_utils import MambaStateShapeCalculator
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
from vllm.v1.core.kv_cache_planning import get_global_kv_cache_groups, plan_kv_cache
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, MambaManager
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec

# No worker starts, so the CPU platform's requirements and overrides don't apply.
CpuPlatform.check_and_update_config = classmethod(lambda cls, config: None)


def plan_blocks(model_directory, options, cache_bytes):
    """Return the block length and count. vLLM raises ValueError if a request of max_model_len does not fit."""
    config = EngineArgs(
        model_directory, skip_tokenizer_init=True, enable_prefix_caching=True, enable_lora=True, **options
    ).create_engine_config()
    text = config.model_config.hf_text_config
    shapes = MambaStateShapeCalculator.gated_delta_net_state_shape(
        1,
        text.linear_num_key_heads,
        text.linear_num_value_heads,
        text.linear_key_head_dim,
        text.linear_value_head_dim,
        text.linear_conv_kernel_dim,
    )
    state = {"shapes": shapes, "dtypes": (torch.bfloat16, torch.float32)}
    heads = {"num_kv_heads": text.num_key_value_heads, "head_size": text.head_dim, "dtype": torch.bfloat16}
    # The GPU backends take any multiple of 16 tokens.
    block_tokens = 16
    while AttentionSpec(block_size=block_tokens, **heads).page_size_bytes < MambaSpec(1, **state).page_size_bytes:
        block_tokens += 16
    config.cache_config.block_size = config.cache_config.mamba_block_size = block_tokens
    attention_spec = AttentionSpec(block_size=block_tokens, **heads)
    state_spec = MambaSpec(block_tokens, page_size_padded=attention_spec.page_size_bytes, **state)
    layer_configs = {
        "full_attention": FullAttentionManager.layer_config(attention_spec),
        "linear_attention": MambaManager.layer_config(
            state_spec, enable_prefix_caching=True, num_prefill_checkpoint_blocks=1, prefill_checkpoint_alignment=16
        ),
    }
    layers = {f"model.layers.{index}.mixer": layer_configs[kind] for index, kind in enumerate(text.layer_types)}
    resolve_kv_cache_layout(config, [["LBHNC"]], list(layers.values()))
    cache, _ = plan_kv_cache(config, [layers], [cache_bytes], get_global_kv_cache_groups(config, [layers]))
    return block_tokens, cache.num_blocks


if __name__ == "__main__":
    print(json.dumps([plan_blocks(sys.argv[1], *case) for case in json.loads(sys.argv[2])]))
