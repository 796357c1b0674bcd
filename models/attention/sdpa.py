"""Causal attention, with the fastest implementation for each device."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right

BLOCK_QUERIES = 128
WINDOW_BLOCK_QUERIES = 1024
MAX_BLOCKED_KEYS = 1536
"""Blocks save their probabilities for backward. With more keys, these would exceed the other activations."""


def compute_causal_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, sliding_window: int | None = None
) -> Tensor:
    """Attend over [batch, heads, tokens, width], where the queries are the last of the keys' tokens."""
    query_count, key_count = query.shape[2], key.shape[2]
    if sliding_window and key_count > sliding_window:
        return _compute_windowed_attention(query, key, value, scale, sliding_window)
    if query.device.type != "cpu":
        key, value = (tensor.repeat_interleave(query.shape[1] // tensor.shape[1], dim=1) for tensor in (key, value))
        return F.scaled_dot_product_attention(
            query, key, value, causal_lower_right(query_count, key_count), scale=scale
        )
    if query.dtype == torch.bfloat16 and key_count <= MAX_BLOCKED_KEYS:
        return compute_blocked_attention(query, key, value, scale)
    # The CPU kernel gains nothing from bfloat16, and takes grouped heads together with a mask.
    mask = (
        None
        if query_count == key_count
        else torch.ones(query_count, key_count, dtype=torch.bool).tril(key_count - query_count)
    )
    with torch.autocast("cpu", enabled=False):
        inputs = query.float(), key.float(), value.float()
        output = F.scaled_dot_product_attention(*inputs, mask, is_causal=mask is None, scale=scale, enable_gqa=True)
    return output.to(query.dtype)


def _compute_windowed_attention(query: Tensor, key: Tensor, value: Tensor, scale: float, window: int) -> Tensor:
    """Attend in blocks of queries that read only their `window` of keys, so the cost is linear in the length."""
    end, outputs = key.shape[2] - query.shape[2], []
    # On a GPU, only the kernel without grouped heads takes a mask.
    key, value = (tensor.repeat_interleave(query.shape[1] // tensor.shape[1], dim=1) for tensor in (key, value))
    for block in query.split(WINDOW_BLOCK_QUERIES, 2):
        start, block_length = max(0, end - window + 1), block.shape[2]
        mask = torch.ones(block_length, end + block_length - start, dtype=torch.bool, device=query.device)
        mask = mask.tril_(end - start).triu_(end - start - window + 1)
        end += block_length
        outputs.append(
            F.scaled_dot_product_attention(block, key[:, :, start:end], value[:, :, start:end], mask, scale=scale)
        )
    return torch.cat(outputs, 2)


def compute_blocked_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Attend with plain matrix products, which unlike the fused kernel use a CPU's bfloat16 instructions."""
    key_count, outputs = key.shape[2] - query.shape[2], []
    key, value = key.contiguous(), value.contiguous()
    # The query heads that share a key head are treated as additional queries, so no key is repeated.
    for block in (query * scale).unflatten(1, (key.shape[1], -1)).split(BLOCK_QUERIES, 3):
        block_length = block.shape[3]
        causal_bias = (
            block.new_full((block_length, key_count + block_length), -torch.inf)
            .triu_(key_count + 1)
            .repeat(block.shape[2], 1)
        )
        key_count += block_length
        scores = (block.flatten(2, 3) @ key[:, :, :key_count].mT).add_(causal_bias)
        outputs.append((scores.softmax(-1) @ value[:, :, :key_count]).unflatten(2, (-1, block_length)))
    return torch.cat(outputs, 3).flatten(1, 2)
