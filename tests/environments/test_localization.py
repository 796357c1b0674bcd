import pytest
from support.environments import create_router
from support.projects import write_files

from studyhall.agent.loop import Episode
from studyhall.core.concurrency import run_coroutine
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.source_files import find_source_paths
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.environments.rollout import Rollout
from studyhall.environments.task import Task
from studyhall.environments.tools.registry import create_toolset
from studyhall.recipes.schema import HarnessConfig

FILES = {
    "src/shop/__init__.py": "",
    "src/shop/cart.py": "class Cart:\n    def add_item(self, item):\n        self.items.append(item)\n",
    "src/shop/tax/rates.py": "def compute_duty(amount):\n    return round(amount * 0.2)\n",
    "src/shop/shipping/rates.py": "def compute_postage(amount):\n    return round(amount * 0.1)\n",
    "src/shop/test/client.py": "class Client:\n    pass\n",
    "tests/test_cart.py": "def test_add_item():\n    Cart().add_item(1)\n",
    "docs/cart.md": "Add an item to the cart.\n",
}
TASK = Task(
    id="1",
    question="Adding an item twice fails\nThe duty is wrong too.",
    answer="",
    files=["src/shop/cart.py"],
    functions=["src/shop/cart.py:Cart.add_item"],
)


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    index = SymbolIndex(load_corpus(write_files(tmp_path_factory.mktemp("corpus") / "store", FILES)))
    return create_router(index, create_toolset(index, HarnessConfig(search_hits=3, issue_lines=1)))


def score_answer(router, answer):
    return run_coroutine(router.score_rollout(TASK, Rollout(Episode(messages=[], answer=answer)))).value


def search_files(router, issue, query="fails", names=""):
    toolset = router.context.toolset.restrict_to_task(TASK.model_copy(update={"question": issue}))
    return toolset.search(query, names, "files").split("\n")


@pytest.mark.parametrize(
    "answer",
    [
        "src/shop/cart.py",
        "1. **`./src/shop/cart.py:2`**\n2. src/shop/tax/rates.py",
        "Change cart.py.",
        "store/src/shop/cart.py",
        "/usr/lib/site-packages/shop/cart.py",
        "src\\shop\\cart.py",
        "https://example.com/store/blob/main/src/shop/cart.py#L2",
        "The bug is in shop.cart.Cart.add_item",
        "shop.tax.rates calls it and/or settings.py does, so change _src/shop/cart.py_",
    ],
)
def test_any_spelling_of_the_first_file_passes(router, answer):
    assert score_answer(router, answer) == 1


@pytest.mark.parametrize(
    "answer",
    ["src/shop/tax/rates.py\nsrc/shop/cart.py", "shop/basket.py or src/shop/cart.py", "tests/cart.py", "cart", "a.b"],
)
def test_another_first_file_fails(router, answer):
    assert score_answer(router, answer) == 0


@pytest.mark.parametrize("suffix", [":Cart.add_item", ":2: add_item", "::Cart::add_item", "` in `add_item()`"])
def test_top_k_and_function_metrics(router, suffix):
    episode = Episode(messages=[], answer=f"src/shop/tax/rates.py:compute_duty\n`src/shop/cart.py{suffix}")
    metrics = router.get_environment(TASK).compute_metrics(TASK, episode)
    assert metrics == {f"{level} top-{k}": 100 * (k > 1) for level in ("file", "function") for k in (1, 3, 5)}


def test_prompt_is_limited_and_search_reads_the_whole_issue(router):
    assert router.get_environment(TASK).format_question(TASK).endswith("\nAdding an item twice fails")
    assert search_files(router, "It fails\nThe postage is wrong.") == ["src/shop/shipping/rates.py:1: compute_postage"]
    assert router.context.toolset.search("fails", scope="files") == "No matches."


def test_suspected_and_mentioned_files_rank_first(router):
    for path in ("src/shop/tax/rates.py", "src/shop/shipping/rates.py"):
        assert search_files(router, "The amount is rounded", names=path)[0].startswith(path)
        assert search_files(router, f'The amount is rounded\n  File "/app/{path}", line 2')[0].startswith(path)


def test_search_baseline_names_source_files_with_their_functions(router):
    episode = router.get_environment(TASK).run_search_baseline(TASK)
    assert episode.answer == "src/shop/cart.py:Cart.add_item\nsrc/shop/tax/rates.py:compute_duty"
    assert set(find_source_paths(router.context.index.corpus)) == {path for path in FILES if path.startswith("src/")}
