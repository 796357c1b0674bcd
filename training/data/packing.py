"""Packs token rows into prefix trees, so that a shared prefix is computed once and nothing is padded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...core.arrays import get_common_prefix_length
from .tokenization import TrainingSequence

MIN_SAVED_TOKENS = 24
"""Each branching costs an attention call in every layer, so short shared prefixes are repeated instead."""


class PrefixTreeNode(NamedTuple):
    start: int
    length: int
    parent: int
    """-1 for a root. A parent comes before its children."""


@dataclass(frozen=True)
class PackedBatch:
    ids: np.ndarray
    positions: np.ndarray
    nodes: list[PrefixTreeNode]
    logit_indices: np.ndarray
    """For each target, the index in `ids` whose output predicts it."""
    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    sequences: Sequence[TrainingSequence]
    """The packed sequences in the order of `targets`, which the plain path runs one at a time."""
    for_teacher: "PackedBatch | None" = None
    """The same targets in the same order, where a teacher reads other prompts."""


def pack_rows(rows: Sequence[TrainingSequence], pack_tokens: int) -> list[PackedBatch]:
    """Return packs of about `pack_tokens` distinct tokens. A longer row gets a pack to itself."""
    groups: list[list[TrainingSequence]] = []
    size = 0
    for row in sorted(rows, key=lambda row: row.ids.tobytes()):
        added = _count_added_tokens(row, groups[-1][-1] if groups else None)
        if not groups or size + added > pack_tokens:
            groups.append([])
            size, added = 0, _count_added_tokens(row, None)
        groups[-1].append(row)
        size += added
    return [
        replace(
            _build_prefix_tree(group), for_teacher=_build_prefix_tree([row.build_teacher_sequence() for row in group])
        )
        if any(row.teacher_prompt is not None for row in group)
        else _build_prefix_tree(group)
        for group in groups
    ]


def _count_added_tokens(row: TrainingSequence, last: TrainingSequence | None) -> int:
    """Return the tokens that `row` adds after `last` to the student's or the teacher's tree, whichever is more."""
    pairs = ((row, last), (row.build_teacher_sequence(), last and last.build_teacher_sequence()))
    return max(len(new.ids) - (get_common_prefix_length(old.ids, new.ids) if old else 0) for new, old in pairs)


def _build_prefix_tree(rows: list[TrainingSequence]) -> PackedBatch:
    inputs = [row.ids[:-1] for row in rows]
    token_indices = [np.zeros(len(ids), dtype=np.int64) for ids in inputs]
    nodes: list[PrefixTreeNode] = []
    ids, positions, size = [], [], 0
    # Each entry is a run of sorted rows, whose tokens before `start` lie in `parent` and its ancestors.
    pending = [(sorted(range(len(rows)), key=lambda row_index: rows[row_index].ids.tobytes()), 0, -1)]
    while pending:
        members, start, parent = pending.pop()
        first = inputs[members[0]]
        end = min(get_common_prefix_length(first, inputs[member]) for member in (members[0], members[-1]))
        end = min(end, *(len(inputs[member]) for member in members))
        if end > start and (len(members) == 1 or (len(members) - 1) * (end - start) >= MIN_SAVED_TOKENS):
            ids.append(first[start:end])
            positions.append(np.arange(start, end))
            for member in members:
                token_indices[member][start:end] = np.arange(size, size + end - start)
            nodes.append(PrefixTreeNode(size, end - start, parent))
            size, start, parent = size + end - start, end, len(nodes) - 1
        pending += [([member], start, parent) for member in members if start < end == len(inputs[member])]
        following = {member: inputs[member][end] for member in members if len(inputs[member]) > end}
        pending += [(list(run), start, parent) for _, run in groupby(following, following.get)]
    counts = [row.mask.sum() for row in rows]
    return PackedBatch(
        ids=np.concatenate(ids).astype(np.int64),
        positions=np.concatenate(positions),
        nodes=nodes,
        logit_indices=np.concatenate([indices[row.mask[1:]] for indices, row in zip(token_indices, rows, strict=True)]),
        targets=np.concatenate([row.ids[row.mask] for row in rows]).astype(np.int64),
        sources=np.repeat([row.source for row in rows], counts),
        weights=np.repeat([row.weight for row in rows], counts).astype(np.float32),
        sequences=rows,
    )
