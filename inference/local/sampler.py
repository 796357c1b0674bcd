"""Samples next tokens. Each sequence has its own random numbers, so the rest of the batch can't affect it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...recipes.model import SamplingConfig


def sample_tokens(
    logits: Tensor, sampling: SamplingConfig, output_ids: Sequence[Sequence[int]], uniforms: Sequence[float]
) -> list[int]:
    """Return one token for each row, given its `output_ids` so far and one of `uniforms` from [0, 1)."""
    logits = logits.float()
    if sampling.presence_penalty:
        for row, ids in zip(logits, output_ids, strict=True):
            row[list(set(ids))] -= sampling.presence_penalty
    if sampling.temperature == 0:
        return logits.argmax(-1).tolist()
    candidates = None
    if sampling.top_k or sampling.top_p < 1:
        logits, candidates = logits.topk(min(sampling.top_k or logits.shape[1], logits.shape[1]))
    probabilities = (logits / sampling.temperature).softmax(-1)
    if sampling.top_p < 1:
        probabilities *= probabilities.cumsum(-1) - probabilities < sampling.top_p
    cumulative = probabilities.cumsum(-1)
    thresholds = torch.tensor(uniforms, device=logits.device).clamp(1e-9, 1)[:, None] * cumulative[:, -1:]
    indices = torch.searchsorted(cumulative, thresholds)
    return (indices if candidates is None else candidates.gather(1, indices))[:, 0].tolist()


def gather_logprobs(logits: Tensor, token_ids: Sequence[int]) -> list[float]:
    """Return the log probability of `token_ids[row]` in each row of `logits`."""
    indices = torch.tensor(token_ids, device=logits.device)[:, None]
    return logits.float().log_softmax(-1).gather(1, indices)[:, 0].tolist()
