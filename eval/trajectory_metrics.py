"""Deterministic metrics of complete trajectories, as opposed to single answers."""

from collections.abc import Sequence

import numpy as np

from ..models.chat.messages import Message, hash_tool_results

SCORE_THRESHOLDS = (50, 80, 95)


def count_repeated_calls(messages: Sequence[Message]) -> dict[str, float]:
    """Count repeats of an earlier call and result (`returns`), and A-B-A-B sequences of them (`oscillations`)."""
    result_hashes = hash_tool_results(messages)
    windows = zip(result_hashes, result_hashes[1:], result_hashes[2:], result_hashes[3:], strict=False)
    return {
        "returns": len(result_hashes) - len(set(result_hashes)),
        "oscillations": sum(a == c != b == d for a, b, c, d in windows),
    }


def compute_tokens_to_score(tokens: Sequence[int], scores: Sequence[float], threshold: float) -> int | None:
    """Return the lowest episode token limit at which the mean score reaches `threshold`, if longer episodes score 0."""
    order = np.argsort(tokens, stable=True)
    passing_indices = np.flatnonzero(np.cumsum(np.array(scores, dtype=float)[order]) >= threshold * len(scores) - 1e-6)
    return sorted(tokens)[int(passing_indices[0])] if len(passing_indices) else None


def get_longest_passing_prefix(is_correct: Sequence[bool], threshold: float) -> int:
    """Return the length of the longest prefix that ends in a correct answer and is `threshold` percent correct."""
    correct_counts = np.cumsum(is_correct)
    passing_lengths = (
        length
        for length, count in enumerate(correct_counts, 1)
        if is_correct[length - 1] and 100 * count >= threshold * length
    )
    return max(passing_lengths, default=0)
