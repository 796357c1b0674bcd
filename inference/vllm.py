"""vLLM engines: in-process, or through a vLLM server."""

import importlib
import os
import shutil
import tempfile
from collections.abc import AsyncGenerator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import openai
from pydantic import BaseModel, JsonValue

from ..core.console import log_info
from ..core.errors import EndpointError, RetryableRequestError
from ..core.hardware import free_cached_memory, has_gpu
from ..core.io import get_cache_directory
from ..models.lora.adapter import compute_adapter_hash, write_servable
from ..models.pretrained import PretrainedModelRef
from .clients.openai import convert_api_error, create_async_client, create_blocking_client
from .engine import InferenceEngine, InProcessEngine
from .generation import AdapterHandle, GenerationChunk, GenerationRequest
from .vllm_plan import VllmPlan

if TYPE_CHECKING:
    import torch

KEY_VARIABLE = "VLLM_API_KEY"
REQUEST_ID_PREFIX = "request"
PROBE_REQUEST_ID = "probe"
SERVED_SEQUENCE_COUNT = 64
"""vLLM's default of up to 1,024 exceeds the recurrent-state blocks that fit on most GPUs, so startup fails."""


def get_key_variable() -> str | None:
    return KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else None


def get_serve_options(model: PretrainedModelRef) -> list[str]:
    """Return the `vllm serve` options under which `model` fits in GPU memory and accepts requests with tools."""
    chat_format = model.chat_format
    options = ["--max-model-len", "auto", "--max-num-seqs", str(SERVED_SEQUENCE_COUNT), "--enable-auto-tool-choice"]
    options += ["--tool-call-parser", chat_format.tool_call_parser]
    if chat_format.reasoning_parser:
        options += ["--reasoning-parser", chat_format.reasoning_parser]
    if model.is_multimodal:
        options.append("--language-model-only")
    return options


def _build_sampling_options(request: GenerationRequest) -> dict[str, JsonValue]:
    # Every field is set, since an unset one would come from the model's generation config.
    neutral_options = {"repetition_penalty": 1.0, "min_p": 0.0}
    request_options = {"seed": request.seed, "stop_token_ids": sorted(request.stop_token_ids)}
    # 0 is the number of alternatives: vLLM always adds the sampled token.
    logprob_options = {"logprobs": 0} if request.return_logprobs else {}
    return request.sampling.model_dump() | neutral_options | request_options | logprob_options


class _AdapterStaging:
    """Stores the servable copy of each loaded adapter. Its name has a content hash, so no stale cache entry matches."""

    def __init__(self, model: PretrainedModelRef) -> None:
        self._model, self._directory = model, tempfile.TemporaryDirectory(dir=get_cache_directory(), prefix="served-")
        self.paths: dict[AdapterHandle, Path] = {}

    def add_adapter(self, adapter: AdapterHandle) -> Path:
        directory = Path(self._directory.name)
        name = f"{compute_adapter_hash(adapter.path)}-{adapter.version}-{directory.name}"
        self.paths[adapter] = write_servable(adapter.path, self._model, directory / name)
        return self.paths[adapter]

    def remove_adapter(self, adapter: AdapterHandle) -> None:
        shutil.rmtree(self.paths.pop(adapter))


class _Logprob(BaseModel):
    logprob: float


class _SampledLogprobs(BaseModel):
    token_logprobs: list[float]


class _Choice(BaseModel):
    """A choice in a response of vLLM's /completions route, or in one event of a streamed response."""

    token_ids: list[int] | None = None
    logprobs: _SampledLogprobs | None = None
    prompt_logprobs: list[dict[int, _Logprob] | None] | None = None
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice]


class VllmServer(InferenceEngine):
    can_sleep = True

    def __init__(self, url: str, model: PretrainedModelRef) -> None:
        super().__init__()
        client_arguments = url, get_key_variable(), 3600, 3
        self._client = create_async_client(*client_arguments)
        self._blocking_client = create_blocking_client(*client_arguments)
        self._base_name, self._staging = model.name, _AdapterStaging(model)

    def compute_logprobs(self, ids: Sequence[int], adapter: AdapterHandle | None = None) -> list[float]:
        response_text = self._send_blocking_request(
            "/completions", model=self._get_served_name(adapter), prompt=list(ids), max_tokens=1, prompt_logprobs=0
        )
        rows = _Completion.model_validate_json(response_text).choices[0].prompt_logprobs or []
        return [(row or {})[id_].logprob for id_, row in zip(ids[1:], rows[1:], strict=True)]

    async def _generate_chunks(self, request: GenerationRequest, is_streaming: bool) -> AsyncGenerator[GenerationChunk]:
        body = {"model": self._get_served_name(request.adapter), "prompt": request.ids, "return_token_ids": True}
        body |= _build_sampling_options(request)
        try:
            if not is_streaming:
                response_text = await self._client.post("/completions", cast_to=str, body=body)
                choice = _Completion.model_validate_json(response_text).choices[0]
                yield self._convert_choice(choice, request, choice.token_ids or [], is_finished=True)
                return
            output_ids: list[int] = []
            async with await self._client.post(
                "/completions",
                cast_to=object,
                body=body | {"stream": True},
                stream=True,
                stream_cls=openai.AsyncStream[object],
            ) as events:
                async for event in events:
                    for choice in _Completion.model_validate(event).choices:
                        output_ids += choice.token_ids or []
                        yield self._convert_choice(choice, request, output_ids, bool(choice.finish_reason))
                        if choice.finish_reason:
                            return
        except openai.OpenAIError as error:
            raise convert_api_error(error, self._client) from error
        raise RetryableRequestError(f"{self._client.base_url} ended a stream without a finish_reason.")

    def _convert_choice(
        self, choice: _Choice, request: GenerationRequest, output_ids: list[int], is_finished: bool
    ) -> GenerationChunk:
        """Return the tokens of `choice`. `output_ids` are all tokens of `request` so far, including those."""
        if choice.token_ids is None and not output_ids:
            raise EndpointError(f"{self._client.base_url} ignores return_token_ids, so it is not a vLLM server.")
        logprobs = choice.logprobs.token_logprobs if choice.logprobs else []
        return GenerationChunk(
            choice.token_ids or [],
            logprobs if request.return_logprobs else None,
            request.get_finish_reason(output_ids) if is_finished else None,
        )

    def _add_adapter(self, adapter: AdapterHandle) -> None:
        path = self._staging.add_adapter(adapter)
        try:
            self._send_blocking_request("/load_lora_adapter", lora_name=path.name, lora_path=str(path))
        except EndpointError as error:
            self._staging.remove_adapter(adapter)
            raise EndpointError(
                f"{error}\nThe server needs --enable-lora, a large enough --max-lora-rank, "
                f"VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and access to {get_cache_directory()}."
            ) from error

    def _remove_adapter(self, adapter: AdapterHandle) -> None:
        self._send_blocking_request("/unload_lora_adapter", lora_name=self._get_served_name(adapter))
        self._staging.remove_adapter(adapter)

    def _get_served_name(self, adapter: AdapterHandle | None) -> str:
        return self._staging.paths[adapter].name if adapter else self._base_name

    def _send_blocking_request(self, route: str, **body: JsonValue) -> str:
        try:
            return self._blocking_client.post(route, cast_to=str, body=body)
        except openai.OpenAIError as error:
            # Not retryable: every episode depends on this request.
            raise EndpointError(str(convert_api_error(error, self._blocking_client))) from error


@dataclass
class _RunningRequest:
    request_id: int
    request: GenerationRequest
    is_streaming: bool
    returned_token_count: int = 0


class VllmEngine(InProcessEngine):
    def __init__(self, model: PretrainedModelRef, dtype: "torch.dtype", plan: VllmPlan) -> None:
        super().__init__()
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        # stdout is for results, such as the answer of `ask`.
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        # A child process would be spawned, which runs a user's script again unless it has a __main__ guard.
        os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        log_info(f"Starting vLLM: {', '.join(f'{name}={value:g}' for name, value in asdict(plan).items())}")
        self._vllm = importlib.import_module("vllm")
        self._llm = self._vllm.LLM(
            model.name,
            revision=model.hub_revision,
            dtype=str(dtype).removeprefix("torch."),
            enable_lora=True,
            enable_prefix_caching=True,
            generation_config="vllm",
            load_format="safetensors",
            **asdict(plan),
        )
        self.can_sleep = plan.enable_sleep_mode or not has_gpu()
        self._has_sleep_mode, self._is_asleep = plan.enable_sleep_mode, False
        self._staging = _AdapterStaging(model)
        self._requests: dict[str, _RunningRequest] = {}
        self._unread_outputs = {}
        """vLLM's latest output for each request id. Outputs are cumulative, so an earlier one is redundant."""

    def sleep(self) -> None:
        super().sleep()
        if self._has_sleep_mode and not self._is_asleep:
            # Level 1 moves the weights to host memory and discards the cache.
            self._llm.sleep(level=1)
            self._is_asleep = True

    def close(self) -> None:
        super().close()
        self._llm.llm_engine.engine_core.shutdown()

    def submit_request(self, request_id: int, request: GenerationRequest, is_streaming: bool) -> None:
        vllm_id = f"{REQUEST_ID_PREFIX}{request_id}"
        self._add_request(vllm_id, request.ids, request.adapter, _build_sampling_options(request))
        self._requests[vllm_id] = _RunningRequest(request_id, request, is_streaming)

    def run_step(self) -> dict[int, GenerationChunk]:
        self._step_vllm()
        outputs, self._unread_outputs = self._unread_outputs, {}
        chunks = {}
        for vllm_id, output in outputs.items():
            running = self._requests.get(vllm_id)
            if running is None or not (output.finished or running.is_streaming):
                continue
            completion, request, start = output.outputs[0], running.request, running.returned_token_count
            token_ids, logprobs = list(completion.token_ids[start:]), None
            if request.return_logprobs:
                logprobs = [completion.logprobs[index][id_].logprob for index, id_ in enumerate(token_ids, start)]
            finish_reason = request.get_finish_reason(completion.token_ids) if output.finished else None
            chunks[running.request_id] = GenerationChunk(token_ids, logprobs, finish_reason)
            running.returned_token_count += len(token_ids)
            if output.finished:
                del self._requests[vllm_id]
        return chunks

    def abort_requests(self, request_ids: Sequence[int]) -> None:
        vllm_ids = [f"{REQUEST_ID_PREFIX}{request_id}" for request_id in request_ids]
        for vllm_id in vllm_ids:
            self._requests.pop(vllm_id, None)
        self._llm.llm_engine.abort_request(vllm_ids)

    def compute_logprobs(self, ids: Sequence[int], adapter: AdapterHandle | None = None) -> list[float]:
        # `LLM.generate` would consume the outputs of the running requests.
        self._add_request(PROBE_REQUEST_ID, ids, adapter, {"max_tokens": 1, "prompt_logprobs": 0})
        while not ((output := self._unread_outputs.pop(PROBE_REQUEST_ID, None)) and output.finished):
            self._step_vllm()
        return [row[id_].logprob for id_, row in zip(ids[1:], output.prompt_logprobs[1:], strict=True)]

    def _step_vllm(self) -> None:
        self._unread_outputs |= {output.request_id: output for output in self._llm.llm_engine.step()}

    def _add_request(
        self, vllm_id: str, ids: Sequence[int], adapter: AdapterHandle | None, options: dict[str, JsonValue]
    ) -> None:
        self._wake_engine()
        lora_request = None
        if adapter:
            path = self._staging.paths[adapter]
            lora_request = importlib.import_module("vllm.lora.request").LoRARequest(
                path.name, adapter.version, str(path)
            )
        sampling = self._vllm.SamplingParams(**options, detokenize=False)
        self._llm.llm_engine.add_request(vllm_id, {"prompt_token_ids": list(ids)}, sampling, lora_request=lora_request)

    def _add_adapter(self, adapter: AdapterHandle) -> None:
        self._staging.add_adapter(adapter)

    def _remove_adapter(self, adapter: AdapterHandle) -> None:
        self._llm.llm_engine.remove_lora(adapter.version)
        self._staging.remove_adapter(adapter)

    def _wake_engine(self) -> None:
        if self._is_asleep:
            # vLLM maps its memory itself, so it can't reuse the blocks that training has left in torch's cache.
            free_cached_memory()
            self._llm.wake_up()
            self._is_asleep = False
