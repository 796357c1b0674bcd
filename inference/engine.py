"""The engine interface: token ids in; token ids, logprobs, finish reason and adapter version out."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import ModelError
from .generation import AdapterHandle, Generation, GenerationChunk, GenerationRequest

MIN_ADAPTER_EFFECT = 1e-6
"""The change in a log probability below which an adapter counts as not applied."""


class InferenceEngine(ABC):
    """Each request names its adapter, so loading or unloading one never affects a running request."""

    can_sleep = False
    """Whether `sleep` frees the device's memory for training."""

    def __init__(self) -> None:
        self.adapters: list[AdapterHandle] = []
        """The adapters that a new request may name."""
        self._request_counts: Counter[AdapterHandle | None] = Counter()
        self._last_adapter_version = 0

    async def generate_tokens(self, request: GenerationRequest) -> Generation:
        (chunk,) = [chunk async for chunk in self._run_request(request, is_streaming=False)]
        assert chunk.finish_reason is not None
        adapter_version = request.adapter.version if request.adapter else None
        return Generation(request.ids, chunk.token_ids, chunk.finish_reason, chunk.logprobs, adapter_version)

    def stream_tokens(self, request: GenerationRequest) -> AsyncGenerator[GenerationChunk]:
        """Yield tokens as they are sampled. Closing the generator aborts the request."""
        return self._run_request(request, is_streaming=True)

    @abstractmethod
    def compute_logprobs(self, ids: Sequence[int], adapter: AdapterHandle | None = None) -> list[float]:
        """Return the log probability of each token of `ids` after the first."""

    def load_adapter(self, path: Path, probe_ids: Sequence[int]) -> AdapterHandle:
        """Load the PEFT adapter at `path`, whose files must not change until it is unloaded.

        Raise ModelError unless it changes the log probabilities of `probe_ids`: engines silently skip adapter
        weights whose names match no module.
        """
        base_logprobs = self.compute_logprobs(probe_ids)
        self._last_adapter_version += 1
        adapter = AdapterHandle(path, self._last_adapter_version)
        self._add_adapter(adapter)
        self.adapters.append(adapter)
        logprob_pairs = zip(base_logprobs, self.compute_logprobs(probe_ids, adapter), strict=True)
        if max(abs(base - adapted) for base, adapted in logprob_pairs) < MIN_ADAPTER_EFFECT:
            self.unload_adapter(adapter)
            raise ModelError(f"The adapter {path} doesn't change the model's output, so it is not evaluated.")
        return adapter

    def unload_adapter(self, adapter: AdapterHandle) -> None:
        """Reject new requests for `adapter`, and free it when its running requests have finished."""
        self.adapters.remove(adapter)
        self._remove_adapter_if_unused(adapter)

    def unload_all_adapters(self) -> None:
        for adapter in list(self.adapters):
            self.unload_adapter(adapter)

    def sleep(self) -> None:
        """Unload all adapters and, if `can_sleep`, free the device's memory until the next request."""
        self.unload_all_adapters()

    def close(self) -> None:
        """Free the engine's resources. It accepts no further requests."""
        self.unload_all_adapters()

    @abstractmethod
    def _generate_chunks(self, request: GenerationRequest, is_streaming: bool) -> AsyncGenerator[GenerationChunk]:
        """Yield the output of `request`, as a single chunk unless `is_streaming`."""

    @abstractmethod
    def _add_adapter(self, adapter: AdapterHandle) -> None: ...

    @abstractmethod
    def _remove_adapter(self, adapter: AdapterHandle) -> None: ...

    async def _run_request(self, request: GenerationRequest, is_streaming: bool) -> AsyncGenerator[GenerationChunk]:
        if request.adapter and request.adapter not in self.adapters:
            raise ModelError(f"The adapter {request.adapter.path} (version {request.adapter.version}) is not loaded.")
        self._request_counts[request.adapter] += 1
        try:
            async with aclosing(self._generate_chunks(request, is_streaming)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            self._request_counts[request.adapter] -= 1
            if request.adapter:
                self._remove_adapter_if_unused(request.adapter)

    def _remove_adapter_if_unused(self, adapter: AdapterHandle) -> None:
        if adapter not in self.adapters and not self._request_counts[adapter]:
            del self._request_counts[adapter]
            self._remove_adapter(adapter)


@dataclass(frozen=True)
class BoundEngine:
    """An engine and the adapter that it applies to every request."""

    engine: InferenceEngine
    adapter: AdapterHandle | None = None

    async def generate_tokens(self, request: GenerationRequest) -> Generation:
        return await self.engine.generate_tokens(replace(request, adapter=self.adapter))

    def stream_tokens(self, request: GenerationRequest) -> AsyncGenerator[GenerationChunk]:
        return self.engine.stream_tokens(replace(request, adapter=self.adapter))


class InProcessEngine(InferenceEngine):
    """An engine in this process, which advances all its requests one step at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._output_queues: dict[int, asyncio.Queue[GenerationChunk | Exception]] = {}
        self._step_task: asyncio.Task[None] | None = None
        self._last_request_id = 0

    @abstractmethod
    def submit_request(self, request_id: int, request: GenerationRequest, is_streaming: bool) -> None: ...

    @abstractmethod
    def run_step(self) -> dict[int, GenerationChunk]:
        """Advance by one step, and return the new output of finished and streaming requests by request id."""

    @abstractmethod
    def abort_requests(self, request_ids: Sequence[int]) -> None: ...

    def close(self) -> None:
        self._fail_requests(ModelError("The engine was closed while it had running requests."))
        super().close()

    async def _generate_chunks(self, request: GenerationRequest, is_streaming: bool) -> AsyncGenerator[GenerationChunk]:
        request_id = self._last_request_id = self._last_request_id + 1
        self.submit_request(request_id, request, is_streaming)
        queue = self._output_queues[request_id] = asyncio.Queue()
        if self._step_task is None or self._step_task.done():
            self._step_task = asyncio.create_task(self._run_steps())
        try:
            while True:
                if isinstance(output := await queue.get(), Exception):
                    raise output
                yield output
                if output.finish_reason:
                    return
        finally:
            if self._output_queues.pop(request_id, None):
                self.abort_requests([request_id])

    async def _run_steps(self) -> None:
        try:
            while self._output_queues:
                for request_id, chunk in self.run_step().items():
                    if queue := self._output_queues.get(request_id):
                        queue.put_nowait(chunk)
                        if chunk.finish_reason:
                            del self._output_queues[request_id]
                # Yield to the event loop, so that episodes can submit their next turn before the next step.
                await asyncio.sleep(0)
        except Exception as error:
            self._fail_requests(error)
        finally:
            self._fail_requests(ModelError("Generation was interrupted."))

    def _fail_requests(self, error: Exception) -> None:
        queues, self._output_queues = self._output_queues, {}
        for queue in queues.values():
            queue.put_nowait(error)
        if queues:
            self.abort_requests(list(queues))
