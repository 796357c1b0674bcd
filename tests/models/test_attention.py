import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from studyhall.models.attention.sdpa import MAX_BLOCKED_KEYS, compute_blocked_attention, compute_causal_attention


def compute_reference_attention(query, key, value, scale):
    query_count, key_count = query.shape[2], key.shape[2]
    mask = torch.ones(query_count, key_count, dtype=torch.bool).tril(key_count - query_count)
    return F.scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)


def create_random_inputs(batch_size, group_size, query_count, prefix_length, dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = [(batch_size, 2 * group_size, query_count, 8), *[(batch_size, 2, prefix_length + query_count, 8)] * 2]
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]


@given(st.integers(1, 2), st.integers(1, 3), st.integers(1, 300), st.integers(0, 140))
def test_blocks_give_the_outputs_and_gradients_of_plain_attention(batch_size, group_size, query_count, prefix_length):
    inputs = create_random_inputs(batch_size, group_size, query_count, prefix_length, torch.float64)
    outputs = [
        compute_attention(*inputs, 0.3)
        for compute_attention in (compute_blocked_attention, compute_reference_attention)
    ]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in outputs))


def test_bfloat16_matches_float32_below_and_above_max_blocked_keys():
    for prefix_length in (MAX_BLOCKED_KEYS - 200, MAX_BLOCKED_KEYS):
        inputs = create_random_inputs(1, 3, 200, prefix_length, torch.bfloat16)
        with torch.autocast("cpu", torch.bfloat16):
            output = compute_causal_attention(*inputs, 0.3)
        expected = compute_reference_attention(*(tensor.float() for tensor in inputs), 0.3)
        assert output.dtype == torch.bfloat16
        assert (output - expected).norm() / expected.norm() < 0.01
