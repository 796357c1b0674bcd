"""Expertise and intelligence: areas under a frontier of score against cost."""

from collections.abc import Iterable

import numpy as np


def expertise(points: Iterable[tuple[float, float]], anchor_tokens: float = 3000) -> float:
    """Return the weighted area under the frontier of `points`, which are `(generated_tokens, score)` pairs.

    Beyond `anchor_tokens`, each doubling of tokens halves the weight.
    """
    pairs = np.array(list(points), dtype=float).reshape(-1, 2)
    if anchor_tokens <= 0 or not np.isfinite(pairs).all() or (pairs[:, 0] < 0).any():
        raise ValueError("anchor_tokens must be positive, and points must be finite with non-negative costs.")
    return float(compute_frontier_area(pairs[:, 0], pairs[:, 1], anchor_tokens))


def compute_intelligence(points: Iterable[tuple[float, float]], anchor_flops: float) -> float:
    """Return the area that `expertise` computes, for `points` that are `(study_flops, expertise)` pairs."""
    return expertise(points, anchor_flops)


def compute_frontier_area(costs: np.ndarray, scores: np.ndarray, anchor: float) -> np.ndarray:
    """Return the weighted area under each frontier along the last axis of `costs` and `scores`."""
    order = costs.argsort(-1)
    best_scores = np.maximum.accumulate(np.take_along_axis(scores, order, -1), -1)
    tail_weights = anchor / np.maximum(np.take_along_axis(costs, order, -1), anchor)
    return (best_scores * -np.diff(tail_weights, append=0)).sum(-1)
