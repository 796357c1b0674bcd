import pytest
from support.server import build_completion

from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import RetryableRequestError
from studyhall.core.hashing import compute_hash
from studyhall.core.jsonl_cache import JsonlCache
from studyhall.inference.clients.base import CachedChatClient, ChatResponse
from studyhall.inference.clients.openai import OpenAIChatClient
from studyhall.models.chat.messages import create_assistant_message, create_user_message
from studyhall.recipes.model import ChatModelConfig

MESSAGES = [create_user_message("Write questions. " * 1000)]
PAIRS = '[{"question": "Is `}` escaped?"}, {"question": "Why?"}]'
NEW_PAIRS = '[{"question": "How?"}]'


def request_content(server, cache_directory):
    config = ChatModelConfig(model="teacher", url=server.url, retries=0)
    client = CachedChatClient(OpenAIChatClient(config), (config.get_identity(),), cache_directory)
    return run_coroutine(client.generate_reply(MESSAGES, (), 7)).message.content


@pytest.mark.parametrize(
    "response", [build_completion(PAIRS[:40], "length"), build_completion(None), build_completion("[", "aborted")]
)
def test_only_a_finished_reply_is_cached(server, tmp_path, response):
    server.script = lambda body: response
    if response["choices"][0]["finish_reason"] == "aborted":
        with pytest.raises(RetryableRequestError):
            request_content(server, tmp_path)
    else:
        request_content(server, tmp_path)
    server.script = lambda body: PAIRS
    assert [request_content(server, tmp_path) for _ in range(2)] == [PAIRS, PAIRS]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("content", "fields", "expected"),
    [
        (PAIRS, {}, PAIRS),
        (f"Here:\n```json\n{PAIRS}\n```", {}, f"Here:\n```json\n{PAIRS}\n```"),
        (f'Draft: {{"question": "Who?"\n</think>\n\n{PAIRS}', {}, PAIRS),
        (PAIRS, {"cut_off": True}, NEW_PAIRS),
        (PAIRS, {"prompt_tokens": 2048}, NEW_PAIRS),
        (PAIRS[:33], {}, NEW_PAIRS),
        ("Here are the", {}, NEW_PAIRS),
        ("", {}, NEW_PAIRS),
    ],
)
def test_a_version_1_entry_is_used_only_if_it_finished(server, tmp_path, content, fields, expected):
    sampling = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "presence_penalty": 0.0, "max_tokens": 4096}
    identity = {"model": "teacher", "url": server.url, "thinking": False, "extra_body": {}, "sampling": sampling}
    version_1_cache = JsonlCache(tmp_path / f"{compute_hash((identity,))}.jsonl")
    version_1_cache.write_entry(
        compute_hash(MESSAGES, (), 7), ChatResponse(message=create_assistant_message(content), **fields)
    )
    server.script = lambda body: NEW_PAIRS
    assert [request_content(server, tmp_path) for _ in range(2)] == [expected, expected]
    assert len(server.requests) == (1 if expected == NEW_PAIRS else 0)
