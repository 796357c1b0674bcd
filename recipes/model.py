"""Recipe keys for sampling and for chat models, shared by the teacher, the judge and the harness."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from ..core.io import JsonObject
from .base import BaseConfig, NonNegative, Positive

DEFAULT_MAX_TOKENS = 4096
REASONING_MAX_TOKENS = 32768


class SamplingConfig(BaseConfig):
    temperature: NonNegative = 1.0
    """0 is greedy."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Nucleus sampling threshold. 1 disables it."""
    top_k: NonNegativeInt = 0
    """Sample from this many most likely tokens. 0 disables it."""
    presence_penalty: float = 0.0
    """Subtracted from the logit of each token already generated in the turn."""
    max_tokens: PositiveInt = DEFAULT_MAX_TOKENS
    """Token limit per turn, including thinking. The default is [higher for endpoints](endpoints.md#token-limits)."""

    def copy_with_default_limit(self, max_tokens: int) -> "SamplingConfig":
        """Return a copy with the limit `max_tokens`, unless the recipe sets the limit explicitly."""
        if "max_tokens" in self.model_fields_set:
            return self
        return SamplingConfig.model_construct(
            set(self.model_fields_set), **self.model_dump() | {"max_tokens": max_tokens}
        )


class ChatModelConfig(BaseConfig):
    model: str
    """The model name at `url`. Without `url`, a hub id or directory to load locally."""
    url: str | None = None
    """Base URL of an OpenAI-compatible endpoint, usually ending in `/v1`."""
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    """The environment variable that contains the API key. If unset, no key is sent."""
    concurrency: PositiveInt = 32
    """Maximum concurrent requests to the endpoint."""
    timeout_seconds: Positive = 600
    """Timeout per request."""
    retries: NonNegativeInt = 5
    """Retries after HTTP 429, HTTP 5xx or a timeout."""
    thinking: bool = False
    """Enables thinking for a local model. For an endpoint, set its parameter in `extra_body`."""
    extra_body: dict[str, Any] = {}
    """Fields added unchanged to each request body."""
    parameters: Positive | None = None
    """Active parameter count of a hosted model, to include its tokens in study compute."""
    sampling: SamplingConfig = Field(default=SamplingConfig(), validate_default=True)
    """`max_tokens` defaults to 32768 with `url` or `thinking`, and to the harness's limit in `eval.hosted`."""

    @field_validator("sampling")
    @classmethod
    def _apply_reasoning_token_limit(cls, sampling: SamplingConfig, info: ValidationInfo) -> SamplingConfig:
        can_reason = info.data.get("url") or info.data.get("thinking")
        return sampling.copy_with_default_limit(REASONING_MAX_TOKENS) if can_reason else sampling

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("must start with http:// or https://")
            try:
                _ = parts.port
            except ValueError:
                # The original message quotes the text after the colon, which may be a password.
                raise ValueError("the port must be a number from 0 to 65535") from None
            if parts.username or parts.password or parts.query:
                raise ValueError("must contain no credentials or query; name the key's variable in api_key_env")
        return url

    def copy_with_default_limit(self, max_tokens: int) -> "ChatModelConfig":
        """Return a copy whose `sampling.max_tokens` is `max_tokens`, unless the recipe sets it explicitly."""
        return self.model_copy(update={"sampling": self.sampling.copy_with_default_limit(max_tokens)})

    def get_identity(self) -> JsonObject:
        """Return the fields that determine the model's replies, without transport options such as `retries`."""
        return self.model_dump(include={"model", "url", "thinking", "extra_body", "sampling"})
