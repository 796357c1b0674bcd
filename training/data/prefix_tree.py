"""The layout of a pack: each token sees its ancestors in the prefix tree, and nothing else."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...models.attention.layout import FlatInputs, RecurrentLayer, build_flat_inputs
from ...models.attention.sdpa import compute_causal_attention
from .packing import PackedBatch

KERNEL_CALL_COST_TOKENS = {"cpu": 64, "cuda": 1024}
"""The padding that takes as long as one more call of a kernel."""


class _NodeBatches:
    """Runs the nodes of each group as a few padded batches of similar length."""

    def __init__(self, pack: PackedBatch, groups: Iterable[list[int]], device: torch.device) -> None:
        self._pack, self._device = pack, device
        self.nodes: list[list[int]] = []
        for group in groups:
            max_length = padding = 0
            for node_index in sorted(group, key=lambda node_index: -pack.nodes[node_index].length):
                padding += max_length - pack.nodes[node_index].length
                if not max_length or padding > KERNEL_CALL_COST_TOKENS[device.type]:
                    max_length, padding = pack.nodes[node_index].length, 0
                    self.nodes.append([])
                self.nodes[-1].append(node_index)
        self.split = self.create_splitter(lambda _: np.zeros(0, dtype=np.int64))
        self._inverse_indices = self.split.indices.argsort(stable=True)[: len(pack.ids)]

    def create_splitter(self, get_prefix_indices: Callable[[int], np.ndarray]) -> "_Splitter":
        """Return a splitter that puts `get_prefix_indices(node.parent)` before the indices of each node."""
        batches = []
        for nodes in ([self._pack.nodes[node_index] for node_index in batch] for batch in self.nodes):
            steps, padding_index = np.arange(nodes[0].length), len(self._pack.ids)
            rows = [
                np.append(
                    get_prefix_indices(node.parent), np.where(steps < node.length, node.start + steps, padding_index)
                )
                for node in nodes
            ]
            batches.append(np.stack(rows))
        return _Splitter(batches, self._device)

    def join_outputs(self, outputs: list[Tensor]) -> Tensor:
        rows = [output.flatten(0, 1) for output in outputs]
        return (torch.cat(rows) if len(rows) > 1 else rows[0]).index_select(0, self._inverse_indices)


class _Splitter:
    """Gathers tokens into batches. The index after the last token holds zeros, which are the padding."""

    def __init__(self, batches: list[np.ndarray], device: torch.device) -> None:
        self._shapes = [batch.shape for batch in batches]
        self.indices = torch.as_tensor(np.concatenate([batch.ravel() for batch in batches]), device=device)

    def __call__(self, tokens: Tensor) -> list[Tensor]:
        # One gather for all batches: each slice of its own would cost a full-size gradient.
        gathered = torch.cat([tokens, tokens.new_zeros(1, *tokens.shape[1:])]).index_select(0, self.indices)
        pieces = gathered.split([rows * length for rows, length in self._shapes]) if self._shapes[1:] else [gathered]
        return [piece.unflatten(0, shape) for piece, shape in zip(pieces, self._shapes, strict=True)]


class TreeLayout:
    def __init__(self, pack: PackedBatch, device: torch.device) -> None:
        self._pack, self._device = pack, device
        self._paths = {-1: np.zeros(0, dtype=np.int64)}
        children = defaultdict(list)
        for node_index, (start, length, parent) in enumerate(pack.nodes):
            self._paths[node_index] = np.append(self._paths[parent], np.arange(start, start + length))
            children[parent].append(node_index)
        self._siblings = _NodeBatches(pack, children.values(), device)
        self._with_ancestors = self._siblings.create_splitter(self._paths.__getitem__)
        self._windows: _Splitter | None = None

    def compute_attention(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, sliding_window: int | None
    ) -> Tensor:
        batches = zip(self._siblings.split(query), *map(self._with_ancestors, (key, value)), strict=True)
        outputs = [
            compute_causal_attention(
                *(array.transpose(1, 2) for array in batch), scale=scale, sliding_window=sliding_window
            )
            for batch in batches
        ]
        return self._siblings.join_outputs([output.transpose(1, 2) for output in outputs])

    def compute_linear_attention(self, layer: RecurrentLayer, inputs: Tensor, gates: Tensor) -> Tensor:
        if self._windows is None:
            zeros = np.full(layer.conv_history_length, len(self._pack.ids))
            self._windows = self._levels.create_splitter(
                lambda parent: np.append(zeros, self._paths[parent])[-layer.conv_history_length :]
            )
        states, outputs = {}, []
        for nodes, *batch in zip(self._levels.nodes, self._windows(inputs), self._levels.split(gates), strict=True):
            parents = [self._pack.nodes[node_index].parent for node_index in nodes]
            initial = None if parents[0] < 0 else torch.stack([states[parent] for parent in parents])
            output, final = layer.apply_delta_rule(batch[0], batch[1], initial)
            states.update(zip(nodes, final.unbind(), strict=True))
            outputs.append(output)
        return self._levels.join_outputs(outputs)

    @cached_property
    def _levels(self) -> _NodeBatches:
        """A recurrent state has one size whatever came before, so all nodes of one depth can run together."""
        depths, levels = {-1: -1}, defaultdict(list)
        for node_index, node in enumerate(self._pack.nodes):
            depths[node_index] = depths[node.parent] + 1
            levels[depths[node_index]].append(node_index)
        return _NodeBatches(self._pack, levels.values(), self._device)


class PackInputs(FlatInputs):
    logits_to_keep: Tensor


def build_model_inputs(pack: PackedBatch, device: torch.device) -> PackInputs:
    """Return the inputs with which the model's head sees only the positions that predict a target."""
    ids, positions, logit_indices = (
        torch.as_tensor(array, device=device) for array in (pack.ids, pack.positions, pack.logit_indices)
    )
    return {**build_flat_inputs(ids, positions, TreeLayout(pack, device)), "logits_to_keep": logit_indices}
