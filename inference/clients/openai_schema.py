"""The fields that are read from an OpenAI-compatible server's responses. Servers omit any that has a default."""

from pydantic import BaseModel, Field, JsonValue


class FunctionCall(BaseModel):
    name: JsonValue = None
    arguments: JsonValue = None


class ResponseToolCall(BaseModel):
    function: FunctionCall


class ResponseMessage(BaseModel):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: JsonValue = None
    tool_calls: list[ResponseToolCall] | None = None


class Choice(BaseModel):
    message: ResponseMessage
    finish_reason: str | None = None


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class ChatCompletion(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None
    timings: JsonValue = None
    """Only llama.cpp sends it."""

    def get_token_counts(self) -> tuple[int, int]:
        """Return the prompt and completion token counts. Raise ValueError if the server omitted either."""
        if self.usage is None or self.usage.prompt_tokens is None or self.usage.completion_tokens is None:
            raise ValueError("The response has no usage.prompt_tokens or no usage.completion_tokens.")
        return self.usage.prompt_tokens, self.usage.completion_tokens


class ServedModel(BaseModel):
    id: str | int


class ModelList(BaseModel):
    data: list[ServedModel]


class TemplateCapabilities(BaseModel):
    supports_tools: bool


class LlamaCppProperties(BaseModel):
    chat_template_caps: TemplateCapabilities
