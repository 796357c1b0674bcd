"""Generation with a transformers model in this process.

Requests join and leave the batch at every step. A prefix that waiting requests share is computed once, and a
finished turn's cache is kept for the next turn of its episode. On the plain path, requests run one at a time.
A batch has one adapter: requests for another wait until it is empty.
"""

import random
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice

import numpy as np
import torch
from transformers import PreTrainedModel

from ...core.arrays import get_common_prefix_length
from ...core.hardware import get_free_gpu_bytes
from ...models.attention.layout import build_flat_inputs
from ...models.families.registry import get_family, uses_plain_path
from ...models.lora.layers import attach_adapter, enable_inference_lora
from ...recipes.model import SamplingConfig
from ..engine import InProcessEngine
from ..generation import AdapterHandle, GenerationChunk, GenerationRequest
from .cuda_graphs import DecodeGraphs
from .kv_cache import CacheLayout, KVCache, PrefixCacheEntry, ScheduledChunk
from .plain import iter_plain_chunks
from .sampler import gather_logprobs, sample_tokens

MAX_SLOTS = 64
PREFILL_TOKENS = 2048
MIN_PREFIX_SAVINGS_TOKENS = 128
CPU_CACHE_BYTES = 3 * 2**29


@dataclass(eq=False)
class SequenceState:
    request_id: int
    request: GenerationRequest
    prompt: np.ndarray
    rng: random.Random
    is_streaming: bool
    output_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    computed_count: int = 0
    source: PrefixCacheEntry | None = None

    @cached_property
    def distribution(self) -> SamplingConfig:
        """Sequences that differ only in `max_tokens` are sampled together."""
        return self.request.sampling.model_copy(update={"max_tokens": 1})

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.output_ids)

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate([self.prompt, np.array(self.output_ids, dtype=self.prompt.dtype)])

    def build_chunk(self, is_finished: bool) -> GenerationChunk:
        """Return the last token of a streaming sequence, and all tokens of any other."""
        start = -1 if self.is_streaming else 0
        return GenerationChunk(
            self.output_ids[start:],
            self.logprobs[start:] if self.request.return_logprobs else None,
            self.request.get_finish_reason(self.output_ids) if is_finished else None,
        )


class TransformersEngine(InProcessEngine):
    def __init__(self, model: PreTrainedModel, cache_bytes: int | None = None) -> None:
        """`cache_bytes` bounds the KV cache of the running sequences, and separately the prefix cache."""
        super().__init__()
        self.model = model
        on_gpu = model.device.type == "cuda"
        self._cache_bytes = cache_bytes or (get_free_gpu_bytes() // 3 if on_gpu else CPU_CACHE_BYTES)
        family = get_family(model.config)
        self._is_plain = uses_plain_path(model.config)
        self._uses_graphs = on_gpu and family.supports_cuda_graphs
        memory = family.estimate_memory(model.config)
        token_bytes = max(1, memory.attention_layer_count) * memory.kv_width * model.dtype.itemsize
        self._cache_tokens = self._cache_bytes // token_bytes
        self._adapter_contexts = ExitStack()
        self._attached_adapter: AdapterHandle | None = None
        self._batch_adapter: AdapterHandle | None = None
        """The adapter of the running and waiting sequences, and of the prefix cache."""
        self._deferred: list[SequenceState] = []
        """Sequences that wait for a switch of `_batch_adapter`."""
        self._plain_chunks: Generator[GenerationChunk] | None = None
        """On the plain path, the output of the first waiting sequence if it has started."""
        self._reset_state()

    def close(self) -> None:
        super().close()
        self._attach_adapter(None)
        self._reset_state()

    @torch.no_grad()
    def compute_logprobs(self, ids: Sequence[int], adapter: AdapterHandle | None = None) -> list[float]:
        self._attach_adapter(adapter)
        tokens = torch.tensor([ids], device=self.model.device)
        if self._is_plain:
            logits = self.model(input_ids=tokens, use_cache=False).logits[0, :-1]
        else:
            slots = KVCache()
            slots.reserve_slots(1, len(ids), 0)
            step = CacheLayout(slots, [ScheduledChunk(0, 0, len(ids))], self.model.device)
            logits = self.model(**build_flat_inputs(tokens[0], step.positions, step)).logits[0, :-1]
        return gather_logprobs(logits, ids[1:])

    def submit_request(self, request_id: int, request: GenerationRequest, is_streaming: bool) -> None:
        sequence = SequenceState(request_id, request, np.array(request.ids), random.Random(request.seed), is_streaming)
        # While another adapter waits, no request joins the batch, so that the batch ends.
        joins_batch = request.adapter == self._batch_adapter and not self._deferred
        (self._waiting if joins_batch else self._deferred).append(sequence)

    def abort_requests(self, request_ids: Sequence[int]) -> None:
        if self._waiting and self._waiting[0].request_id in request_ids:
            self._close_plain_chunks()
        self._deferred = [sequence for sequence in self._deferred if sequence.request_id not in request_ids]
        self._waiting = deque(sequence for sequence in self._waiting if sequence.request_id not in request_ids)
        slots = [slot for slot, sequence in enumerate(self._running) if sequence.request_id in request_ids]
        if len(slots) == len(self._running) and not self._waiting:
            # A failed step aborts every request, and may have left the cache inconsistent.
            self._reset_state()
            return
        for slot in reversed(slots):
            self._release_slot(slot)

    @torch.no_grad()
    def run_step(self) -> dict[int, GenerationChunk]:
        if not self._running and not self._waiting:
            self._start_deferred_batch()
        self._attach_adapter(self._batch_adapter)
        if self._is_plain:
            return self._step_plain()
        self._schedule_requests()
        sequences = self._running
        logits = self._advance_sequences([(slot, sequence, sequence.length) for slot, sequence in enumerate(sequences)])
        ready_slots = [slot for slot, sequence in enumerate(sequences) if sequence.computed_count == sequence.length]
        self._sample_next_tokens(logits, ready_slots)
        chunks = {}
        for slot in reversed(ready_slots):
            sequence = sequences[slot]
            is_finished = sequence.request.is_finished(sequence.output_ids)
            if is_finished or sequence.is_streaming:
                chunks[sequence.request_id] = sequence.build_chunk(is_finished)
            if is_finished:
                self._release_slot(slot)
        return chunks

    def _sample_next_tokens(self, logits: torch.Tensor, ready_slots: list[int]) -> None:
        sequences = self._running
        for sampling, group in groupby(ready_slots, lambda slot: sequences[slot].distribution):
            slots = list(group)
            output_ids = [sequences[slot].output_ids for slot in slots]
            uniforms = [sequences[slot].rng.random() for slot in slots]
            token_ids = sample_tokens(logits[slots], sampling, output_ids, uniforms)
            for ids, token_id in zip(output_ids, token_ids, strict=True):
                ids.append(token_id)
        if slots := [slot for slot in ready_slots if sequences[slot].request.return_logprobs]:
            logprobs = gather_logprobs(logits[slots], [sequences[slot].output_ids[-1] for slot in slots])
            for slot, logprob in zip(slots, logprobs, strict=True):
                sequences[slot].logprobs.append(logprob)

    def _step_plain(self) -> dict[int, GenerationChunk]:
        sequence = self._waiting[0]
        if self._plain_chunks is None:
            self._plain_chunks = iter_plain_chunks(self.model, sequence.request, sequence.is_streaming)
        chunk = next(self._plain_chunks)
        if chunk.finish_reason:
            self._close_plain_chunks()
            self._waiting.popleft()
        return {sequence.request_id: chunk}

    def _close_plain_chunks(self) -> None:
        if self._plain_chunks:
            self._plain_chunks.close()
        self._plain_chunks = None

    def _add_adapter(self, adapter: AdapterHandle) -> None:
        self._attach_adapter(adapter)

    def _remove_adapter(self, adapter: AdapterHandle) -> None:
        if adapter == self._attached_adapter:
            self._attach_adapter(None)
        if adapter == self._batch_adapter:
            self._reset_state()

    def _attach_adapter(self, adapter: AdapterHandle | None) -> None:
        """Apply `adapter` to the model's layers. The KV cache is unchanged."""
        if adapter == self._attached_adapter:
            return
        self._adapter_contexts.close()
        self._attached_adapter = None
        self._reset_graphs()
        if adapter:
            with ExitStack() as contexts:
                contexts.enter_context(attach_adapter(self.model, adapter.path))
                contexts.enter_context(enable_inference_lora(self.model))
                self._adapter_contexts, self._attached_adapter = contexts.pop_all(), adapter

    def _start_deferred_batch(self) -> None:
        """Queue all deferred sequences that have the adapter of the oldest one."""
        adapter = self._deferred[0].request.adapter
        if adapter != self._batch_adapter:
            self._batch_adapter = adapter
            self._reset_state()
        self._waiting.extend(sequence for sequence in self._deferred if sequence.request.adapter == adapter)
        self._deferred = [sequence for sequence in self._deferred if sequence.request.adapter != adapter]

    def _reset_state(self) -> None:
        self._waiting: deque[SequenceState] = deque()
        self._running: list[SequenceState] = []
        self._prefix_cache: dict[PrefixCacheEntry, int] = {}
        self._kv_cache = KVCache()
        self._reset_graphs()

    def _reset_graphs(self) -> None:
        """Discard the CUDA graphs, which hold the addresses of the KV cache and of the adapter's weights."""
        self._graphs = DecodeGraphs(self._kv_cache, self.model.device) if self._uses_graphs else None

    def _schedule_requests(self) -> None:
        running = self._running
        max_length = max((sequence.length for sequence in running), default=0)
        while len(running) > 1 and len(running) * max_length > self._cache_tokens:
            self._waiting.appendleft(running[-1])
            self._release_slot(len(running) - 1)
            max_length = max(sequence.length for sequence in running)
        if max_length > self._kv_cache.length:
            self._reserve_slots(max_length)
        prefill_tokens = sum(sequence.length - sequence.computed_count for sequence in running)
        while self._waiting and prefill_tokens < PREFILL_TOKENS:
            max_length = max(max_length, self._waiting[0].length)
            if len(running) >= self._get_max_batch_size(max_length):
                break
            sequence = self._waiting.popleft()
            if len(running) == self._kv_cache.count or max_length > self._kv_cache.length:
                self._reserve_slots(max_length)
            self._admit_sequence(sequence, len(running))
            running.append(sequence)
            prefill_tokens += sequence.length - sequence.computed_count

    def _get_max_batch_size(self, length: int) -> int:
        # The margin keeps a sequence from being admitted and then preempted a few steps later.
        return max(1, min(MAX_SLOTS, self._cache_tokens // (length * 5 // 4)))

    def _reserve_slots(self, length: int) -> None:
        """Reserve spare slots too, since each reallocation copies the whole cache."""
        slot_count = min(self._get_max_batch_size(length), 2 * (len(self._running) + len(self._waiting) + 1))
        self._kv_cache.reserve_slots(max(slot_count, len(self._running)), length, len(self._running))

    def _admit_sequence(self, sequence: SequenceState, slot: int) -> None:
        # The last token is always computed, because its logits are needed.
        ids = sequence.ids[:-1]
        sequence.computed_count, sequence.source = max(
            ((entry.count_reusable_tokens(ids), entry) for entry in self._prefix_cache),
            key=lambda pair: pair[0],
            default=(0, None),
        )
        if sequence.source and sequence.computed_count:
            self._prefix_cache[sequence.source] = self._prefix_cache.pop(sequence.source)
        self._kv_cache.restore_slot(slot, sequence.source if sequence.computed_count else None, sequence.computed_count)
        shared_lengths = sorted(
            (get_common_prefix_length(ids, other.prompt) for other in islice(self._waiting, 256)), reverse=True
        )
        while shared_lengths:
            saved_tokens, length = max(
                (request_count * (size - sequence.computed_count), size)
                for request_count, size in enumerate(shared_lengths, 1)
            )
            if saved_tokens < MIN_PREFIX_SAVINGS_TOKENS:
                break
            while sequence.computed_count < length:
                self._advance_sequences([(slot, sequence, length)])
            self._store_prefix(self._kv_cache.save_slot(slot, ids[:length], is_shared=True))

    def _advance_sequences(self, target_lengths: list[tuple[int, SequenceState, int]]) -> torch.Tensor:
        """Compute each sequence towards its target length, and return the logits of each one's last new token."""
        chunks, tokens = [], []
        for slot, sequence, length in target_lengths:
            chunks.append(
                ScheduledChunk(slot, sequence.computed_count, min(length - sequence.computed_count, PREFILL_TOKENS))
            )
            end = sequence.computed_count + chunks[-1].size
            is_decoding = sequence.output_ids and sequence.computed_count == sequence.length - 1
            tokens += sequence.output_ids[-1:] if is_decoding else sequence.ids[sequence.computed_count : end].tolist()
            sequence.computed_count = end
        is_batched_step = all(chunk.size == 1 and chunk.slot == slot for slot, chunk in enumerate(chunks))
        if self._graphs and self._graphs.is_enabled and is_batched_step:
            return self._graphs.run_step(self._compute_logits, tokens, [chunk.start for chunk in chunks])
        device = self.model.device
        return self._compute_logits(torch.tensor(tokens, device=device), CacheLayout(self._kv_cache, chunks, device))

    def _compute_logits(self, tokens: torch.Tensor, step: CacheLayout) -> torch.Tensor:
        return self.model(**build_flat_inputs(tokens, step.positions, step), logits_to_keep=step.last_tokens).logits[0]

    def _release_slot(self, slot: int) -> None:
        sequence = self._running[slot]
        if (
            sequence.source in self._prefix_cache
            and not sequence.source.is_shared
            and sequence.source.count_reusable_tokens(sequence.prompt) == len(sequence.source.ids)
        ):
            del self._prefix_cache[sequence.source]
        sequence.source = None
        self._store_prefix(self._kv_cache.save_slot(slot, sequence.ids[: sequence.computed_count], is_shared=False))
        last = self._running.pop()
        if last is not sequence:
            self._kv_cache.move_slot(len(self._running), slot, last.computed_count)
            self._running[slot] = last

    def _store_prefix(self, entry: PrefixCacheEntry) -> None:
        self._prefix_cache[entry] = entry.bytes
        while sum(self._prefix_cache.values()) > self._cache_bytes:
            del self._prefix_cache[next(iter(self._prefix_cache))]
