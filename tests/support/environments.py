"""Builds environments over a test corpus, and runs tasks in them."""

from studyhall.core.concurrency import run_coroutine
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.environments.base import EnvironmentContext
from studyhall.environments.registry import EnvironmentRouter
from studyhall.environments.tools.files import FileToolset
from studyhall.recipes.schema import HarnessConfig


def create_router(index, toolset=None, judge=None):
    return EnvironmentRouter(EnvironmentContext(index, toolset or FileToolset(index.corpus, HarnessConfig()), judge))


def run_task(client, task, toolset, budget):
    router = create_router(SymbolIndex(toolset.corpus), toolset)
    return run_coroutine(router.run_rollout(client, task, budget, 0)).episode
