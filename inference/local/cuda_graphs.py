"""Replays decoding steps as CUDA graphs: launching a step's kernels one by one takes longer than running them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...models.kernel_checks import KernelMismatchError, check_close, report_fallback
from .kv_cache import CacheLayout, KVCache, ScheduledChunk

ROWS_STEP = 8
LENGTH_STEP = 256


@dataclass
class _Graph:
    inputs: Tensor
    """Tokens, then positions."""
    step: CacheLayout
    logits: Tensor
    recording: torch.cuda.CUDAGraph | None = None

    def compute_logits(self, forward: Callable[[Tensor, CacheLayout], Tensor]) -> Tensor:
        # The cached masks are those of earlier positions, and a graph must recompute them on each replay.
        self.step.masks.clear()
        return forward(self.inputs[0], self.step)


class DecodeGraphs:
    """Sizes are rounded up, so that few graphs are needed. The added rows run in unused slots."""

    is_enabled = True
    """False for the rest of the process after a capture has failed, or a replay has differed from the eager step."""

    def __init__(self, kv_cache: KVCache, device: torch.device) -> None:
        self._kv_cache, self._device, self._reallocation_count = kv_cache, device, kv_cache.reallocations
        self._graphs: dict[tuple[int, int], _Graph] = {}
        self._is_verified = False

    def run_step(
        self, forward: Callable[[Tensor, CacheLayout], Tensor], tokens: list[int], positions: list[int]
    ) -> Tensor:
        if self._reallocation_count != self._kv_cache.reallocations:
            self._graphs, self._reallocation_count = {}, self._kv_cache.reallocations
        rows = min(_round_up(len(tokens), ROWS_STEP), self._kv_cache.count)
        length = min(_round_up(max(positions) + 1, LENGTH_STEP), self._kv_cache.length)
        padding = [0] * (rows - len(tokens))
        inputs = torch.tensor([tokens + padding, positions + padding], device=self._device)
        graph = self._graphs.get((rows, length))
        if graph is None:
            # A size runs eagerly first, which compiles and tunes its kernels.
            step = CacheLayout(
                self._kv_cache, [ScheduledChunk(slot, length - 1, 1) for slot in range(rows)], self._device
            )
            step.positions = inputs[1]
            graph = self._graphs[rows, length] = _Graph(inputs, step, forward(inputs[0], step))
        else:
            graph.inputs.copy_(inputs)
            if graph.recording:
                graph.recording.replay()
            else:
                self._capture_and_replay(graph, forward)
        return graph.logits[: len(tokens)]

    def _capture_and_replay(self, graph: _Graph, forward: Callable[[Tensor, CacheLayout], Tensor]) -> None:
        """Advance one step by a new graph, or eagerly if it fails. Compare the first graph with the eager step."""
        expected_logits, expected_states = None, {}
        if not self._is_verified:
            initial_states = {key: state.clone() for key, state in self._kv_cache.states.items()}
            expected_logits = graph.compute_logits(forward)
            for key, state in self._kv_cache.states.items():
                expected_states[key] = state.clone()
                state.copy_(initial_states.pop(key))
        try:
            self._capture_graph(graph, forward).replay()
            if expected_logits is not None:
                is_half = expected_logits.dtype != torch.float32
                check_close(graph.logits, expected_logits, is_half)
                for key, state in self._kv_cache.states.items():
                    check_close(state, expected_states[key], is_half)
            self._is_verified = True
        except (RuntimeError, KernelMismatchError) as error:
            report_fallback("The CUDA graph of a decoding step", error)
            DecodeGraphs.is_enabled = False
            for key, state in expected_states.items():
                self._kv_cache.states[key].copy_(state)
            graph.logits = graph.compute_logits(forward) if expected_logits is None else expected_logits

    def _capture_graph(self, graph: _Graph, forward: Callable[[Tensor, CacheLayout], Tensor]) -> torch.cuda.CUDAGraph:
        pool = next((other.recording.pool() for other in self._graphs.values() if other.recording), None)
        recording = torch.cuda.CUDAGraph()
        with torch.cuda.graph(recording, pool=pool, capture_error_mode="thread_local"):
            graph.logits = graph.compute_logits(forward)
        graph.recording = recording
        return recording


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
