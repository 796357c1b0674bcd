"""A chat client for an OpenAI-compatible endpoint. The server renders the prompt, so Renderer is not used."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import aclosing, suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, override

import openai
from pydantic import ValidationError

from ...core.concurrency import run_coroutine
from ...core.errors import (
    ConfigError,
    ContentFilterError,
    ContextLengthError,
    EndpointError,
    RequestRejectedError,
    RetryableRequestError,
    StudyError,
)
from ...core.io import JsonObject
from ...models.chat.messages import Message, ToolSpec, create_assistant_message, create_user_message
from ...models.chat.reply_parser import parse_reply
from ...models.chat.tool_calls import MALFORMED_CALL, read_json_call
from ...recipes.model import ChatModelConfig
from .base import ChatResponse
from .dialect import LIMIT_FIELDS, Dialect, get_message_rows, is_limit_over_context
from .openai_schema import ChatCompletion, LlamaCppProperties, ModelList
from .prompt_usage import PromptUsageMonitor

if TYPE_CHECKING:
    from httpx2 import Request, Response

PROBE_PROMPT = "Reply with OK."
PROBE_MAX_TOKENS = 16
PADDING_WORD_COUNT = 32
STARTUP_STAGGER_SECONDS = 0.002
HEALTH_CHECK_TIMEOUT_SECONDS = 20
MAX_REPLY_BYTES = 16_000_000
MAX_ABORT_RETRIES = 2
NORMAL_FINISH_REASONS = {"stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence"}
LENGTH_FINISH_REASONS = {"length", "model_length", "max_tokens"}
_ENCODING_HEADERS = {b"content-encoding", b"content-length", b"transfer-encoding"}
_CONTEXT_OVERFLOW = re.compile(r"context[ _](length|window|size)|maximum (model )?length|too (long|many tokens)", re.I)
_FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt|Content Exists Risk")
_UNPARSABLE_CALL = re.compile(r"Failed to parse (input|tool call)|error parsing tool call|tool_use_failed")


def create_async_client(url: str, key_variable: str | None, timeout_seconds: float, retries: int) -> openai.AsyncOpenAI:
    # Following a redirect would send corpus text to a host that the user did not configure.
    http_client = _SizeLimitedHttpClient(follow_redirects=False)
    return openai.AsyncOpenAI(
        base_url=url,
        api_key=_read_api_key(url, key_variable),
        organization="",
        project="",
        timeout=timeout_seconds,
        max_retries=retries,
        http_client=http_client,
    )


def create_blocking_client(url: str, key_variable: str | None, timeout_seconds: float, retries: int) -> openai.OpenAI:
    http_client = openai.DefaultHttpxClient(follow_redirects=False)
    return openai.OpenAI(
        base_url=url,
        api_key=_read_api_key(url, key_variable),
        organization="",
        project="",
        timeout=timeout_seconds,
        max_retries=retries,
        http_client=http_client,
    )


def _read_api_key(url: str, key_variable: str | None) -> str:
    # Without an explicit key, the client would send OPENAI_API_KEY to `url`.
    key = os.environ.get(key_variable, "").strip() if key_variable else "none"
    if not key:
        raise ConfigError(f"The environment variable {key_variable} is not set. Set it to the API key for {url}.")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The API key in {key_variable} contains a line break or another invalid character.")
    return key


class _SizeLimitedHttpClient(openai.DefaultAsyncHttpxClient):
    """Fails after MAX_REPLY_BYTES of decoded content, because an unbounded body would exhaust memory."""

    @override
    async def send(self, request: "Request", *, stream: bool = False, **options: Any) -> "Response":
        response = await super().send(request, stream=True, **options)
        if stream and response.is_success:
            return response
        content = bytearray()
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise openai.OpenAIError(f"the response has over {MAX_REPLY_BYTES:,} bytes despite max_tokens.")
        # `content` is already decoded.
        headers = [(name, value) for name, value in response.headers.raw if name.lower() not in _ENCODING_HEADERS]
        return type(response)(response.status_code, headers=headers, content=bytes(content), request=request)


def _format_error(error: openai.OpenAIError) -> str:
    """Return the status and the full body of `error`. The client's message omits the error code."""
    return f"HTTP {error.status_code}: {error.body}" if isinstance(error, openai.APIStatusError) else str(error)


def convert_api_error(error: openai.OpenAIError, client: openai.AsyncOpenAI | openai.OpenAI) -> Exception:
    """Convert `error` to a ContextLengthError, a RetryableRequestError or, if the config is wrong, an EndpointError."""
    detail = _format_error(error)
    if client.api_key != "none":
        detail = detail.replace(client.api_key, "<key>")
    status = getattr(error, "status_code", None)
    if status in (400, 413) and _CONTEXT_OVERFLOW.search(detail):
        return ContextLengthError()
    if status == 400 and _FILTERED.search(detail):
        return ContentFilterError(f"The content filter of {client.base_url} rejected the prompt: {detail[:500]}")
    if status and 300 <= status < 400:
        return EndpointError(
            f"{client.base_url} returned a redirect (HTTP {status}), which is not followed. Use the final URL."
        )
    message = f"The request to {client.base_url} failed: {detail[:500]}"
    if status in (401, 402, 403, 404) or "insufficient_quota" in detail:
        return EndpointError(message)
    return RequestRejectedError(message) if status in (400, 405, 422) else RetryableRequestError(message)


def check_chat_model(config: ChatModelConfig) -> None:
    """Raise EndpointError if the endpoint of `config` is unreachable, or rejects its key, model name or parameters.

    Only a completion is conclusive: llama.cpp lists its model without a key, and aliases are missing from most lists.
    """
    if config.url is None:
        return
    timeout_seconds = min(config.timeout_seconds, HEALTH_CHECK_TIMEOUT_SECONDS)
    model_names = run_coroutine(_list_models(config.url, config.api_key_env, timeout_seconds, requires_access=False))
    sampling = config.sampling.model_copy(update={"max_tokens": PROBE_MAX_TOKENS})
    probe_config = config.model_copy(update={"sampling": sampling, "timeout_seconds": timeout_seconds, "retries": 0})
    try:
        run_coroutine(OpenAIChatClient(probe_config).generate_reply([create_user_message(PROBE_PROMPT)], (), 0))
    except ContextLengthError:
        return
    except StudyError as error:
        if isinstance(error, RetryableRequestError) and not isinstance(error, RequestRejectedError):
            return  # A rate limit or a model that is still loading is no configuration error.
        hint = f"Check model={config.model}, url={config.url} and api_key_env={config.api_key_env or 'null'}."
        if model_names and config.model not in model_names:
            hint += f" {_format_model_names(config.model, model_names)}"
        raise EndpointError(f"{error}\n{hint}") from error


def check_server(url: str, key_variable: str | None, model_name: str) -> None:
    """Raise EndpointError if vLLM at `url` is unreachable, rejects the key or does not serve `model_name`."""
    model_names = run_coroutine(_list_models(url, key_variable, HEALTH_CHECK_TIMEOUT_SECONDS, requires_access=True))
    if model_names and model_name not in model_names:
        raise EndpointError(
            f"{url} does not serve model={model_name}. {_format_model_names(model_name, model_names)} "
            f"Start vLLM with --served-model-name {model_name}, or set model."
        )


async def _list_models(url: str, key_variable: str | None, timeout_seconds: float, requires_access: bool) -> list[str]:
    """Return the model names at `url`, or an empty list if the server responds without them."""
    async with create_async_client(url, key_variable, timeout_seconds, 1) as client:
        try:
            response = ModelList.model_validate(await client.get("/models", cast_to=object))
            return [str(model.id) for model in response.data]
        except openai.APIConnectionError as error:
            raise EndpointError(
                f"Nothing answers at {url} ({error.__cause__}). Start the server, or correct the URL."
            ) from error
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            if requires_access:
                raise EndpointError(
                    f"{convert_api_error(error, client)}\nCheck the key in {key_variable or 'VLLM_API_KEY'}."
                ) from error
        except (openai.OpenAIError, ValueError, LookupError, TypeError, RecursionError):
            pass
    return []


def _format_model_names(model_name: str, model_names: list[str]) -> str:
    return f"The closest served models are: {', '.join(get_close_matches(model_name, model_names, n=5, cutoff=0))}."


class OpenAIChatClient:
    def __init__(self, config: ChatModelConfig) -> None:
        assert config.url is not None
        self.config, self.concurrency = config, config.concurrency
        self._client = create_async_client(config.url, config.api_key_env, config.timeout_seconds, config.retries)
        self._remaining_staggered_count, self._stagger_lock = config.concurrency, asyncio.Lock()
        self._dialect, self._usage_monitor = Dialect(config), PromptUsageMonitor()
        self._template_has_tools: bool | None = None

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        # Stagger the first requests: simultaneous ones also finish together, and then queue for the event loop.
        if self._remaining_staggered_count:
            self._remaining_staggered_count -= 1
            async with self._stagger_lock:
                await asyncio.sleep(STARTUP_STAGGER_SECONDS)
        try:
            return await self._generate_reply(messages, tools, seed)
        except openai.OpenAIError as error:
            if "output limit was reached" in _format_error(error):  # OpenAI, if reasoning reaches the limit.
                return ChatResponse(
                    message=create_assistant_message(""),
                    generated_tokens=self.config.sampling.max_tokens,
                    cut_off=True,
                )
            raise convert_api_error(error, self._client) from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise RetryableRequestError(f"{self.config.url} did not return a valid chat completion.") from error

    async def _generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        finish_reason = None
        for _ in range(1 + min(self.config.retries, MAX_ABORT_RETRIES)):
            body, response = await self._send_request(messages, tools, seed)
            choice, usage = response.choices[0], response.usage
            # Ollama has no finish reason and no usage if its runner fails.
            finish_reason = choice.finish_reason or ("stop" if usage and usage.completion_tokens else None)
            if finish_reason == "content_filter" or choice.message.refusal:
                raise ContentFilterError(f"{self.config.url} ended the reply with finish_reason=content_filter.")
            if finish_reason in NORMAL_FINISH_REASONS | LENGTH_FINISH_REASONS:
                self._dialect.record_message(choice.message)
                reply = _read_reply(body, response, tools)
                if self._usage_monitor.is_suspect(messages, reply.prompt_tokens):
                    await self._check_prompt_is_complete(body, reply.prompt_tokens)
                self._usage_monitor.record_usage(messages, reply.prompt_tokens)
                return reply
        raise RetryableRequestError(f"{self.config.url} ended the reply early, with finish_reason={finish_reason}.")

    async def _send_request(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int
    ) -> tuple[JsonObject, ChatCompletion]:
        """Return the request body that the server accepted and its response. No rejected body is sent again."""
        rejected_bodies: list[JsonObject] = []
        exceeds_context = has_unparsable_call = False

        def build_body() -> JsonObject:
            body = self._dialect.build_request(
                messages, tools, seed, self._dialect.text_protocol or has_unparsable_call
            )
            # Without a limit, the server generates up to the end of its context, which is the lower limit here.
            return _remove_token_limit(body) if exceeds_context else body

        while True:
            body = build_body()
            try:
                response = await self._post_completion(body)
            except (openai.BadRequestError, openai.UnprocessableEntityError, openai.InternalServerError) as error:
                error_text = str(error.body)
                rejected_bodies.append(body)
                if _UNPARSABLE_CALL.search(error_text):
                    has_unparsable_call = True
                else:
                    self._dialect.record_error(error_text, body)
                if is_limit_over_context(error_text):
                    exceeds_context = True
                if build_body() in rejected_bodies:
                    raise
                continue
            # llama.cpp drops `tools` without an error if the chat template ignores them.
            if (
                "tools" not in body
                or "timings" not in response.model_fields_set
                or await self._check_template_has_tools()
            ):
                return body, response
            self._dialect.enable_text_protocol()
            if build_body() == body:
                return body, response

    async def _post_completion(self, body: JsonObject) -> ChatCompletion:
        return ChatCompletion.model_validate(await self._client.post("/chat/completions", cast_to=object, body=body))

    async def _check_template_has_tools(self) -> bool:
        if self._template_has_tools is None:
            has_tools = True
            with suppress(openai.APIStatusError, ValidationError):
                properties = await self._client.get(str(self._client.base_url.join("../props")), cast_to=object)
                has_tools = LlamaCppProperties.model_validate(properties).chat_template_caps.supports_tools
            self._template_has_tools = has_tools
        return self._template_has_tools

    async def _check_prompt_is_complete(self, body: JsonObject, prompt_tokens: int) -> None:
        """Raise RetryableRequestError if padding the first user message of `body` doesn't increase `prompt_tokens`."""
        rows = get_message_rows(body)
        index = next((index for index, row in enumerate(rows) if row["role"] == "user"), 0)
        rows[index] = rows[index] | {"content": f"{'padding ' * PADDING_WORD_COUNT}{rows[index]['content']}"}
        limit_field = next((field for field in LIMIT_FIELDS if field in body), "max_tokens")
        padded_body = body | {"messages": [*rows], limit_field: PROBE_MAX_TOKENS}
        try:
            response = await self._post_completion(padded_body)
        except openai.BadRequestError:
            return  # A server that rejects a long prompt does not truncate one.
        if response.get_token_counts()[0] < prompt_tokens + PADDING_WORD_COUNT // 2:
            raise RetryableRequestError(
                f"{self.config.url} truncated the prompt to {prompt_tokens} tokens (usage.prompt_tokens). "
                "Raise the server's context length, which is OLLAMA_CONTEXT_LENGTH for Ollama."
            )


def _remove_token_limit(body: JsonObject) -> JsonObject:
    return {name: value for name, value in body.items() if name not in LIMIT_FIELDS}


def _read_reply(body: JsonObject, response: ChatCompletion, tools: Sequence[ToolSpec]) -> ChatResponse:
    prompt_tokens, completion_tokens = response.get_token_counts()
    row, finish_reason = response.choices[0].message, response.choices[0].finish_reason
    # vLLM reports `tool_calls` even if the limit ends a call.
    reached_limit = finish_reason == "tool_calls" and completion_tokens in map(body.get, LIMIT_FIELDS)
    truncated = finish_reason in LENGTH_FINISH_REASONS or reached_limit
    message = parse_reply(
        row.content or "",
        tools,
        reasoning=row.reasoning or row.reasoning_content or "",
        text_protocol="tools" not in body,
        truncated=truncated,
    )
    functions = [call.function for call in row.tool_calls or []]
    calls = [read_json_call(function.name, function.arguments) for function in functions]
    if calls and truncated:
        calls[-1] = MALFORMED_CALL  # Servers complete the JSON of a truncated call.
    calls = calls or message.calls
    if tools and not calls and finish_reason == "tool_calls":
        calls = [MALFORMED_CALL]  # The server's parser consumed the call.
    return ChatResponse(
        message=message.model_copy(update={"calls": calls}),
        generated_tokens=completion_tokens,
        prompt_tokens=prompt_tokens,
        cut_off=truncated,
    )
