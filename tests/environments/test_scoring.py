"""Training and evaluation give an episode the same score, and a judge failure drops only that episode."""

import re
from collections import Counter
from types import SimpleNamespace

import pytest
from support.environments import create_router
from support.models import ScriptedChatClient

from studyhall.agent.loop import Episode, StepBudget
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import RetryableRequestError
from studyhall.datagen.sources.rejection_sampling import sample_best_episodes
from studyhall.environments.rollout import Rollout
from studyhall.environments.scorers.judge import Judge, JudgeParseError
from studyhall.environments.task import RubricCriterion, Task
from studyhall.environments.training import TrainingEnvironment
from studyhall.eval.grading import Grader
from studyhall.eval.runner import EpisodeRecord
from studyhall.inference.clients.base import ChatResponse
from studyhall.inference.generation import Generation
from studyhall.models.chat.messages import create_assistant_message
from studyhall.recipes.data import OwnDataConfig
from studyhall.recipes.schema import Recipe
from studyhall.recipes.stages import RLConfig
from studyhall.training.objectives.policy_gradient import RolloutCollector

SHORT_TASK = Task(id="short", question="How many?", answer="25", accepted=["25"])
RUBRIC_TASK = Task(
    id="rubric",
    question="Why?",
    answer="Rounding and tax.",
    rubric=[
        RubricCriterion(id="c1", statement="rounding", weight=70, core=True),
        RubricCriterion(id="c2", statement="tax", weight=30, core=False),
    ],
)


def judge_by_keyword(messages, _tools):
    prompt = messages[0].content
    answer = prompt.partition("meets no claim.\n")[2].partition("\n")[0]
    if "outage" in answer:
        return RetryableRequestError("HTTP 500")
    if "garbled" in answer:
        return "No verdict."
    criterion_values = (str(int(keyword in answer)) for keyword in ("rounding", "tax"))
    return re.sub("MARK", lambda _: next(criterion_values), prompt.rpartition("\n")[2])


class TruncatingClient:
    """Return each of `replies` in turn. One that ends in an ellipsis is truncated before it."""

    def __init__(self, *replies):
        self.replies = iter(replies)

    async def generate_reply(self, messages, tools, seed):
        text = next(self.replies)
        return ChatResponse(
            message=create_assistant_message(text.removesuffix("…")), generated_tokens=5, cut_off=text.endswith("…")
        )


@pytest.fixture
def environment(index):
    judge = Judge(ScriptedChatClient(judge_by_keyword), "keywords")
    return TrainingEnvironment(create_router(index, judge=judge), ["direct"])


@pytest.mark.parametrize(
    ("task", "replies", "lenient", "strict"),
    [
        (SHORT_TASK, ["Answer: 25"], 1, 1),
        (SHORT_TASK, ["Answer: 25…", "25…"], 0, 0),
        (SHORT_TASK, ["Answer: 25…", "Answer: 250"], 0, 0),
        (SHORT_TASK, ["The limit is 2…", "25"], 1, 1),
        (RUBRIC_TASK, ["rounding"], 0.7, 0.7),
        (RUBRIC_TASK, ["tax"], 0.3, 0),
        (RUBRIC_TASK, ["rounding and tax…"], 0, 0),
        (RUBRIC_TASK, ["rounding and tax\n```python\n(\n```"], 1, 0),
        (RUBRIC_TASK, ["rounding and tax\n```python\nimport shop.nope\n```"], 1, 0),
    ],
)
def test_training_and_evaluation_give_the_same_score(environment, task, replies, lenient, strict):
    rollout = run_coroutine(environment.router.run_rollout(TruncatingClient(*replies), task, StepBudget(0), 0))
    record = EpisodeRecord(arm="base", task=task.id, budget="direct", rollout=0, episode=rollout.episode)
    Grader(environment.router, ()).grade_episodes([record], [task])
    for environment.grading, expected in (("lenient", lenient), ("strict", strict)):
        assert run_coroutine(environment.score_rollout(task, rollout)).value == pytest.approx(expected)
        assert record.scores[environment.grading] == pytest.approx(100 * expected)


def test_truncated_judge_reply_raises_a_parse_error():
    with pytest.raises(JudgeParseError, match=r"judge\.sampling\.max_tokens"):
        run_coroutine(Judge(TruncatingClient("draft…"), "truncated").grade_criteria(RUBRIC_TASK, "rounding"))


def test_rl_drops_an_unscored_rollout_from_its_group(environment):
    answers = iter(["rounding and tax", "outage", "garbled", "nothing", *["outage"] * 4])

    async def run_rollout(client, task, budget, seed):
        answer = next(answers)
        return Rollout(Episode(messages=[], answer=answer), [Generation([len(answer)], [1], "stop")])

    environment.router.run_rollout = run_rollout
    sources = {"teacher": SimpleNamespace(tasks=[RUBRIC_TASK] * 2)}
    rollouts = RolloutCollector(sources, RLConfig(samples=4), environment, None, 1000, 0, Recipe().eval.anchor_tokens)
    rows, metrics = rollouts(None, [("teacher", 0), ("teacher", 1)], 0)
    assert [(row.ids[0], row.weight) for row in rows] == [(len("rounding and tax"), 0.5), (len("nothing"), -0.5)]
    assert metrics["right_share"] == [1, 0]
    assert sum(metrics["unscored_share"]) == 6


def test_rejection_sampling_drops_an_unscored_episode(environment):
    client, counts = ScriptedChatClient(["outage", "garbled", "rounding and tax"]), Counter()
    (conversation,), _ = sample_best_episodes(client, environment, [RUBRIC_TASK], OwnDataConfig(samples=3), 0, counts)
    assert conversation.messages[-1].content == "rounding and tax"
    assert counts["unscored episodes"] == 2
