import gc
import os

# Before torch is imported. The suite runs a process for each core, and tiny models gain nothing from threads.
os.environ.update(OMP_NUM_THREADS="1", STUDYHALL_PRECISION="float32", TOKENIZERS_PARALLELISM="false")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

import pytest
from hypothesis import settings
from support import models, projects
from support.server import MockServer

from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each stage of a run collects garbage, which would otherwise walk all that the test modules have imported.
    gc.freeze()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("STUDYHALL_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Folders of tiny random models, by name: llama, qwen and qwen-multimodal."""
    return models.write_tiny_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return projects.write_files(tmp_path_factory.mktemp("project") / "shop", projects.SHOP)


@pytest.fixture(scope="session")
def index(project):
    return SymbolIndex(load_corpus(project))


@pytest.fixture
def server():
    with MockServer() as running:
        yield running
