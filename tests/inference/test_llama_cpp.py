"""Runs against a real llama.cpp server if STUDYHALL_TEST_LLAMA_SERVER and STUDYHALL_TEST_GGUF are set."""

import os
import socket
import subprocess
import time

import pytest

from studyhall.agent.loop import StepBudget, build_initial_messages, run_episode
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import ContextLengthError, StudyError
from studyhall.environments.tools.files import FileToolset
from studyhall.inference.clients.openai import OpenAIChatClient, check_chat_model
from studyhall.models.chat.messages import create_user_message
from studyhall.recipes.model import ChatModelConfig
from studyhall.recipes.schema import HarnessConfig

SERVER_PATH, GGUF_PATH = os.environ.get("STUDYHALL_TEST_LLAMA_SERVER"), os.environ.get("STUDYHALL_TEST_GGUF")
STARTUP_TIMEOUT_SECONDS = 120
pytestmark = pytest.mark.skipif(
    not (SERVER_PATH and GGUF_PATH), reason="STUDYHALL_TEST_LLAMA_SERVER or STUDYHALL_TEST_GGUF is not set"
)


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    log_path = tmp_path_factory.mktemp("llama") / "server.log"
    options = f"--host 127.0.0.1 --port {port} --threads 1 --ctx-size 2048 --parallel 1 --api-key test-key".split()
    with log_path.open("w") as log_file:
        process = subprocess.Popen([SERVER_PATH, "--model", GGUF_PATH, *options], stdout=log_file, stderr=log_file)
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while "listening on" not in log_path.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def create_config(server_url, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "test-key")
    return lambda **sampling: ChatModelConfig(
        model="local", url=server_url, api_key_env="LLAMA_KEY", sampling={"temperature": 0} | sampling
    )


def test_preflight_accepts_only_the_correct_key(create_config, monkeypatch):
    check_chat_model(create_config())
    monkeypatch.setenv("LLAMA_KEY", "other-key")
    with pytest.raises(StudyError, match=r"(?s)HTTP 401.*api_key_env=LLAMA_KEY"):
        check_chat_model(create_config())


def test_the_default_limit_finishes_and_a_low_limit_truncates(create_config):
    messages = [create_user_message("What is the capital of France?")]
    reply = run_coroutine(OpenAIChatClient(create_config()).generate_reply(messages, (), 0))
    assert "Paris" in reply.message.content
    assert not reply.cut_off
    reply = run_coroutine(OpenAIChatClient(create_config(max_tokens=1)).generate_reply(messages, (), 0))
    assert (reply.cut_off, reply.generated_tokens) == (True, 1)


def test_a_prompt_over_the_context_is_an_overflow(create_config):
    with pytest.raises(ContextLengthError):
        run_coroutine(OpenAIChatClient(create_config()).generate_reply([create_user_message("word " * 3000)], (), 0))


def test_a_tool_loop_runs_a_search(create_config, index):
    """Requires a model that is trained to call tools, such as granite-4.0-350m."""
    messages = build_initial_messages(
        "shop", 'Use the grep tool with the pattern "MAX_ITEMS =", then give the value of MAX_ITEMS.'
    )
    client, toolset = OpenAIChatClient(create_config(max_tokens=64)), FileToolset(index.corpus, HarnessConfig())
    episode = run_coroutine(run_episode(client, messages, toolset, StepBudget(1, forced=True), 0))
    outputs = [message.content for message in episode.messages if message.role == "tool"]
    assert any("MAX_ITEMS = 25" in output for output in outputs), episode.messages
    assert "25" in episode.answer, episode.messages
