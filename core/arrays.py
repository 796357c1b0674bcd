"""Operations on arrays of token ids."""

import numpy as np


def get_common_prefix_length(first_ids: np.ndarray, second_ids: np.ndarray) -> int:
    min_length = min(len(first_ids), len(second_ids))
    mismatch_indices = np.flatnonzero(first_ids[:min_length] != second_ids[:min_length])
    return int(mismatch_indices[0]) if len(mismatch_indices) else min_length
