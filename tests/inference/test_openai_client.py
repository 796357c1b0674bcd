import pytest

from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import RetryableRequestError, StudyError
from studyhall.inference.clients import openai as openai_client
from studyhall.inference.clients.openai import OpenAIChatClient
from studyhall.models.chat.messages import create_user_message
from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.model import ChatModelConfig


def request_reply(server, **config):
    return run_coroutine(
        OpenAIChatClient(ChatModelConfig(model="m", url=server.url, **config)).generate_reply(
            [create_user_message("?")], (), 0
        )
    )


@pytest.mark.parametrize("status", [200, 500])
def test_an_oversized_response_fails_without_a_retry(server, monkeypatch, status):
    monkeypatch.setattr(openai_client, "MAX_REPLY_BYTES", 1000)
    assert request_reply(server).message.content == "ok"
    server.script = lambda _: (status, {"padding": "x" * 10**6})
    with pytest.raises(RetryableRequestError, match="over 1,000 bytes"):
        request_reply(server)
    assert len(server.requests) == 2


def test_a_redirect_is_not_followed(server):
    server.script = lambda _: (307, {})
    with pytest.raises(StudyError, match="returned a redirect"):
        request_reply(server)
    assert len(server.requests) == 1


def test_a_key_is_stripped_and_an_invalid_key_is_not_echoed(server, monkeypatch):
    monkeypatch.setenv("KEY", "abc\r\n")
    request_reply(server, api_key_env="KEY")
    assert server.headers[0]["Authorization"] == "Bearer abc"
    monkeypatch.setenv("KEY", "abc\ndef")
    with pytest.raises(StudyError, match="contains a line break") as error:
        request_reply(server, api_key_env="KEY")
    assert "abc" not in str(error.value)


def test_a_port_must_be_a_number():
    with pytest.raises(RecipeError, match=r"teacher\.url.*the port must be a number") as error:
        load_recipe("facts-laptop", ["teacher.model=m", "teacher.url=http://127.0.0.1:PORT/v1"])
    assert "PORT" not in str(error.value)
