"""Scripts for MockServer that enforce each provider's request rules.

All serve one model: it searches twice for MAX_ITEMS, reasoning only before the first search, and then answers 25.
"""

import json
import re

from .server import build_completion

REASONING = "Search for the constant."
REASONING_TOKENS = 6000
ARGUMENTS = {"pattern": "MAX_ITEMS ="}


def build_error(message, status=400):
    return status, {"error": {"message": message, "type": "invalid_request_error"}}


def count_tokens(rows):
    return sum(4 + len(re.findall(r"\w{1,6}|[^\w\s]", row["content"])) for row in rows)


def generate_completion(body, limit, reasoning_field=None, reasoning_tokens=REASONING_TOKENS, rows=None):
    rows = rows or body["messages"]
    result_count = sum("MAX_ITEMS = 25" in row["content"] for row in rows)
    fields = {reasoning_field: "" if result_count else REASONING} if reasoning_field else {}
    if limit <= reasoning_tokens:
        response = build_completion(None, "length", **fields)
    elif result_count < 2 and "tools" in body:
        call = {"id": "call_1", "type": "function", "function": {"name": "grep", "arguments": json.dumps(ARGUMENTS)}}
        response = build_completion(None, "tool_calls", tool_calls=[call], **fields)
    elif result_count < 2 and "Action: grep" in rows[0]["content"]:
        response = build_completion(f'Action: grep("{ARGUMENTS["pattern"]}")', **fields)
    else:
        response = build_completion("25" if result_count else "unknown", **fields)
    usage = {"prompt_tokens": count_tokens(rows), "completion_tokens": min(limit, reasoning_tokens + 20)}
    return response | {"usage": usage}


def serve_openai_reasoning(body):
    if "max_tokens" in body:
        return build_error(
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
        )
    if body.get("temperature", 1) != 1:
        return build_error(f"Unsupported value: 'temperature' does not support {body['temperature']} with this model.")
    for field in sorted(body.keys() & {"top_p", "presence_penalty"}):
        return build_error(f"Unsupported parameter: '{field}' is not supported with this model.")
    if "top_k" in body:
        return build_error("Unknown parameter: 'top_k'.")
    names = [call["function"]["name"] for row in body["messages"] for call in row.get("tool_calls", ())]
    if not all(re.fullmatch(r"[\w-]+", name) for name in names):
        return build_error("Invalid 'messages[2].tool_calls[0].function.name': string does not match pattern.")
    return generate_completion(body, body["max_completion_tokens"])


def serve_openai_without_function_tools(body):
    if "tools" in body:
        return build_error(
            "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    return serve_openai_reasoning(body)


def serve_openai_small_limit(body):
    if body["max_tokens"] > 16384:
        return build_error(
            f"max_tokens is too large: {body['max_tokens']}. This model supports at most 16384 completion tokens."
        )
    return generate_completion(body, body["max_tokens"], reasoning_tokens=0)


def serve_deepseek(body):
    assistant_rows = [row for row in body["messages"] if row["role"] == "assistant"]
    if "tools" in body and not all(isinstance(row.get("reasoning_content"), str) for row in assistant_rows):
        return build_error("The `reasoning_content` in the thinking mode must be passed back to the API.")
    return generate_completion(body, body["max_tokens"], "reasoning_content")


def serve_vllm(body, context_length=16384):
    prompt_tokens = count_tokens(body["messages"])
    limit = body.get("max_tokens", max(0, context_length - prompt_tokens))
    if prompt_tokens + limit > context_length:
        return build_error(
            f"This model's maximum context length is {context_length} tokens. However, you requested {limit} "
            f"output tokens and your prompt contains at least {prompt_tokens} input tokens."
        )
    return generate_completion(body, limit, "reasoning")


def serve_vllm_without_parsers(body):
    if "tools" in body:
        return build_error('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
    response = serve_vllm(body)
    if isinstance(response, dict):
        message = response["choices"][0]["message"]
        message |= {"content": f"{message['reasoning']}\n</think>\n\n{message['content']}", "reasoning": None}
    return response


def serve_llama_cpp(body):
    return generate_completion(body, body["max_tokens"], "reasoning_content") | {"timings": {}}


def serve_ollama(body, context_length=4096, truncated_length=4096):
    """Drop the oldest messages but the system prompt, and then tokens, without an error."""
    rows = list(body["messages"])
    first_index = int(rows[0]["role"] == "system")
    while count_tokens(rows) > context_length and len(rows) > first_index + 1:
        del rows[first_index]
    response = generate_completion(body, body["max_tokens"], "reasoning", reasoning_tokens=0, rows=rows)
    if count_tokens(rows) > context_length:
        response["usage"]["prompt_tokens"] = truncated_length
    return response


def serve_ollama_without_tools(body):
    return build_error("library/gemma3:4b does not support tools") if "tools" in body else serve_ollama(body)
