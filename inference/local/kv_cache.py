"""The generation cache: one slot for each running sequence, and saved copies of finished ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.arrays import get_common_prefix_length
from ...core.hardware import return_freed_memory
from ...models.attention.layout import RecurrentLayer
from ...models.attention.sdpa import compute_causal_attention

GROWTH_TOKENS = 128
BufferKey = tuple[str, int]


@dataclass(eq=False)
class PrefixCacheEntry:
    ids: np.ndarray
    by_token: dict[BufferKey, Tensor]
    states: dict[BufferKey, Tensor]
    is_shared: bool

    def count_reusable_tokens(self, ids: np.ndarray) -> int:
        """Return how many leading `ids` are cached. A recurrent state is reusable only at its full length."""
        common = get_common_prefix_length(self.ids, ids)
        return 0 if self.states and common < len(self.ids) else common

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.by_token.values(), *self.states.values()))


class KVCache:
    """Buffers take their shapes from the first tensors that the layers pass."""

    def __init__(self) -> None:
        self.by_token: dict[BufferKey, Tensor] = {}
        """Keys and values, as [slot, head, token, width]."""
        self.states: dict[BufferKey, Tensor] = {}
        """Convolution and recurrent states, as [slot, ...]."""
        self.count = self.length = self.reallocations = 0

    def reserve_slots(self, count: int, length: int, running_count: int) -> None:
        """Allocate `count` slots of `length` tokens, and keep the contents of the first `running_count`."""
        if count <= self.count and length <= self.length:
            return
        self.reallocations += 1
        self.count, self.length = count, max(length + GROWTH_TOKENS, length * 9 // 8)
        for key, old in self.by_token.items():
            self.by_token[key] = old.new_zeros(count, old.shape[1], self.length, old.shape[3])
            copied_length = min(self.length, old.shape[2])
            self.by_token[key][:running_count, :, :copied_length] = old[:running_count, :, :copied_length]
        for key, old in self.states.items():
            self.states[key] = old.new_zeros(count, *old.shape[1:])
            self.states[key][:running_count] = old[:running_count]
        return_freed_memory()

    def get_token_buffer(self, key: BufferKey, reference: Tensor) -> Tensor:
        if key not in self.by_token:
            self.by_token[key] = reference.new_zeros(self.count, reference.shape[1], self.length, reference.shape[2])
        return self.by_token[key]

    def get_state_buffer(self, key: BufferKey, shape: tuple[int, ...], reference: Tensor) -> Tensor:
        if key not in self.states:
            self.states[key] = reference.new_zeros(self.count, *shape)
        return self.states[key]

    def save_slot(self, slot: int, ids: np.ndarray, is_shared: bool) -> PrefixCacheEntry:
        by_token = {key: buffer[slot, :, : len(ids)].clone() for key, buffer in self.by_token.items()}
        return PrefixCacheEntry(
            ids, by_token, {key: buffer[slot].clone() for key, buffer in self.states.items()}, is_shared
        )

    def restore_slot(self, slot: int, entry: PrefixCacheEntry | None, length: int) -> None:
        for key, buffer in self.states.items():
            buffer[slot] = entry.states[key] if entry else 0
        for key, saved in entry.by_token.items() if entry else ():
            self.by_token[key][slot, :, :length] = saved[:, :length]

    def move_slot(self, source: int, target: int, length: int) -> None:
        for buffer in self.by_token.values():
            buffer[target, :, :length] = buffer[source, :, :length]
        for buffer in self.states.values():
            buffer[target] = buffer[source]


class ScheduledChunk(NamedTuple):
    slot: int
    start: int
    size: int


class CacheLayout:
    """The layout of one forward pass. Its first chunks, in the first slots, advance one token together."""

    def __init__(self, cache: KVCache, chunks: list[ScheduledChunk], device: torch.device) -> None:
        self.cache = cache
        self.batch_size = next(
            (index for index, chunk in enumerate(chunks) if chunk.size > 1 or chunk.slot != index), len(chunks)
        )
        self.slot_indices = torch.tensor([p.slot for p in chunks for _ in range(p.size)], device=device)
        self.positions = torch.tensor(
            [chunk.start + offset for chunk in chunks for offset in range(chunk.size)], device=device
        )
        ends = np.cumsum([chunk.size for chunk in chunks]).tolist()
        self.last_tokens = torch.tensor(ends, device=device) - 1
        self.unbatched_chunks = [(p, slice(end - p.size, end)) for p, end in zip(chunks, ends, strict=True)][
            self.batch_size :
        ]
        self.max_length = max((chunk.start + 1 for chunk in chunks[: self.batch_size]), default=0)
        self.masks: dict[int | None, Tensor] = {}

    def _get_mask(self, sliding_window: int | None) -> Tensor:
        """Return which keys each of the batched chunks attends to."""
        if sliding_window not in self.masks:
            key_positions = torch.arange(self.max_length, device=self.positions.device)
            query_positions = self.positions[: self.batch_size, None]
            mask = key_positions <= query_positions
            if sliding_window:
                mask = mask & (key_positions > query_positions - sliding_window)
            self.masks[sliding_window] = mask[:, None, None]
        return self.masks[sliding_window]

    def compute_attention(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, sliding_window: int | None
    ) -> Tensor:
        keys, values = (
            self.cache.get_token_buffer(("key", layer), key),
            self.cache.get_token_buffer(("value", layer), value),
        )
        keys[self.slot_indices, :, self.positions], values[self.slot_indices, :, self.positions] = key, value
        outputs = []
        if self.batch_size:
            # The query heads that share a key head stand in for query positions, so no key is copied.
            grouped = query[: self.batch_size].unflatten(1, (key.shape[1], -1))
            past_keys, past_values = (buffer[: self.batch_size, :, : self.max_length] for buffer in (keys, values))
            output = F.scaled_dot_product_attention(
                grouped, past_keys, past_values, self._get_mask(sliding_window), scale=scale
            )
            outputs.append(output.flatten(1, 2))
        for (slot, start, count), rows in self.unbatched_chunks:
            slot_keys, slot_values = (buffer[slot, None, :, : start + count] for buffer in (keys, values))
            output = compute_causal_attention(
                query[rows].transpose(0, 1)[None], slot_keys, slot_values, scale, sliding_window
            )
            outputs.append(output[0].transpose(0, 1))
        return torch.cat(outputs)

    def compute_linear_attention(self, layer: RecurrentLayer, inputs: Tensor, gates: Tensor) -> Tensor:
        conv_states = self.cache.get_state_buffer(
            ("convolution", layer.layer_idx), (layer.conv_history_length, inputs.shape[1]), inputs
        )
        states = self.cache.get_state_buffer(("recurrent", layer.layer_idx), layer.state_shape, gates)
        groups: list[tuple[slice, tuple[slice | None, slice | None]]] = (
            [(slice(0, self.batch_size), np.s_[: self.batch_size, None])] if self.batch_size else []
        )
        groups += [(slice(chunk.slot, chunk.slot + 1), np.s_[None, rows]) for chunk, rows in self.unbatched_chunks]
        outputs = []
        for slots, tokens in groups:
            window = torch.cat([conv_states[slots], inputs[tokens]], dim=1)
            conv_states[slots] = window[:, -layer.conv_history_length :]
            output, states[slots] = layer.apply_delta_rule(window, gates[tokens], states[slots])
            outputs.append(output.flatten(0, 1))
        return torch.cat(outputs)
