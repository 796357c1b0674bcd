"""An answer to a how-to question is correct if it uses the right API as code."""

import pytest
from support.environments import create_router

from studyhall.agent.loop import Episode
from studyhall.core.concurrency import run_coroutine
from studyhall.environments.base import PromptOptions
from studyhall.environments.rollout import Rollout
from studyhall.environments.task import Task
from studyhall.environments.tools.code import CodeToolset
from studyhall.recipes.schema import HarnessConfig

TASK = Task(id="t", question="How do I snap a price?", answer="", accepted=["add", "round_cents"], match="mention")
GUESSES = " ".join(f"`tax_for_{letter}`" for letter in "abcdefghijk")


@pytest.fixture(scope="module")
def router(index):
    return create_router(index, CodeToolset(index, HarnessConfig(search_hits=3, rag_passages=1)))


@pytest.mark.parametrize(
    ("answer", "is_correct", "is_first"),
    [
        ("Call round_cents on it.", True, False),
        ("Use `Cart.add`.", True, True),
        ("```python\ncart.add(1)\n```", True, True),
        ("Write {{ price|add }}.", True, True),
        ("Try `helper`, or else `add`.", True, False),
        ("You can add it to the cart.", False, False),
        ("Use `add_all` or `my_round_cents`.", False, False),
        ("There is no such function as `round_cents`.", False, True),
        (f"{GUESSES} `add`", False, False),
    ],
)
def test_answer_is_scored_by_its_use_of_a_name(router, answer, is_correct, is_first):
    episode = Episode(messages=[], answer=answer)
    assert run_coroutine(router.score_rollout(TASK, Rollout(episode))).value == is_correct
    metrics = router.get_environment(TASK).compute_metrics(TASK, episode)
    assert metrics == {"first suggestion": 100 * is_first, "false denial": 100 * ("no such" in answer)}


def test_prompt_has_no_answer_slot_and_rag_puts_the_best_passage_before_the_question(router):
    system_message, user_message = router.get_environment(TASK).build_messages(TASK, PromptOptions(rag=True))
    assert system_message.content == "You answer questions about shop."
    assert user_message.content.startswith("money.py:5: round_cents\ndef round_cents(")
    assert user_message.content.endswith(TASK.question)


def test_search_baseline_answers_with_the_best_hit(router):
    episode = router.get_environment(TASK).run_search_baseline(TASK)
    assert run_coroutine(router.score_rollout(TASK, Rollout(episode))).value == 1
