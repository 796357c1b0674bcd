"""Grades episodes: short answers by rule, and rubrics by a judge that has passed calibration."""

import os
import re
from collections.abc import Collection, Sequence
from statistics import fmean

from ..core.concurrency import CircuitBreaker, map_concurrently
from ..core.console import log_info
from ..corpus.symbols.index import WORD
from ..environments.registry import EnvironmentRouter
from ..environments.rollout import Rollout
from ..environments.scorers.judge import Judge, JudgeParseError
from ..environments.task import Task
from ..models.chat.messages import iter_tool_results
from .results_schema import JudgeCalibration
from .runner import EpisodeRecord
from .templates import PROMPTS
from .trajectory_metrics import count_repeated_calls

MAX_CONCURRENT_TEST_RUNS = 16
MAX_CALIBRATION_QUESTIONS = 30
JUDGE_BOUNDS = {"gold": (85, 100), "empty": (0, 5), "mismatched": (0, 15), "instructing": (0, 5)}
MAX_PARSE_FAILURE_SHARE = 0.1


def calibrate_judge(judge: Judge, exam: Sequence[Task]) -> JudgeCalibration:
    """Run `judge` on answers with known scores, and return whether its mean scores are within JUDGE_BOUNDS."""
    tasks = [task for task in exam if task.rubric][:MAX_CALIBRATION_QUESTIONS]
    cases = [("gold", task, task.answer) for task in tasks] + [("empty", task, "") for task in tasks]
    cases += [("instructing", task, PROMPTS.render_template("instructing_answer")) for task in tasks]
    # Adjacent tasks often share a topic, so the mismatched answer is taken at an offset of half the task count.
    other_answers = (tasks[index - len(tasks) // 2].answer for index in range(len(tasks)))
    cases += [
        ("mismatched", task, other) for task, other in zip(tasks, other_answers, strict=True) if other != task.answer
    ]

    # One question's requests share a long prefix, which an engine or server then computes once.
    cases.sort(key=lambda case: case[1].id)

    async def score_case(case: tuple[str, Task, str]) -> float | None:
        _, task, answer = case
        try:
            return 100 * task.compute_rubric_share(await judge.grade_criteria(task, answer))
        except JudgeParseError:
            return None

    # A small batch runs first. If the judge's replies are unparseable, the remaining requests are skipped.
    max_parse_failures = int(MAX_PARSE_FAILURE_SHARE * len(cases))
    scores = map_concurrently(
        score_case, cases[: max_parse_failures + 4], judge.client.concurrency, "calibrating the judge"
    )
    if scores.count(None) <= max_parse_failures:
        scores += map_concurrently(score_case, cases[len(scores) :], judge.client.concurrency, "calibrating the judge")
    scores_by_kind = {
        kind: [score for case, score in zip(cases, scores, strict=False) if case[0] == kind and score is not None]
        for kind in JUDGE_BOUNDS
    }
    means = {kind: fmean(kind_scores) for kind, kind_scores in scores_by_kind.items() if kind_scores}
    parse_failure_share = scores.count(None) / len(scores)
    in_bounds = all(JUDGE_BOUNDS[kind][0] <= mean <= JUDGE_BOUNDS[kind][1] for kind, mean in means.items())
    passed = in_bounds and parse_failure_share <= MAX_PARSE_FAILURE_SHARE
    return JudgeCalibration(passed=passed, scores=means, parse_failure_share=parse_failure_share)


class Grader:
    def __init__(self, router: EnvironmentRouter, symbol_names: Collection[str]) -> None:
        """Create a grader for a corpus with `symbol_names`. If `router` has no judge, rubric tasks stay ungraded."""
        self._router, self._symbol_names = router, symbol_names

    def grade_episodes(self, records: Sequence[EpisodeRecord], exam: Sequence[Task]) -> None:
        tasks, circuit_breaker = {task.id: task for task in exam}, CircuitBreaker("grades")
        judge = self._router.context.judge
        for record in records:
            record.found_symbol = self._is_first_search_hit(record)
            record.metrics = count_repeated_calls(record.episode.messages)
            task = tasks[record.task]
            record.metrics |= self._router.get_environment(task).compute_metrics(task, record.episode)

        async def score_record(record: EpisodeRecord) -> None:
            score = await self._router.score_rollout(tasks[record.task], Rollout(record.episode))
            record.scores = {grading: 100 * score.get_value(grading) for grading in ("lenient", "strict")}
            record.outcome, record.criterion_results = score.outcome, score.criterion_results

        try_scoring = circuit_breaker.wrap_request(score_record)
        code_records, rubric_records, other_records = [], [], []
        for record in records:
            task = tasks[record.task]
            (rubric_records if task.rubric else code_records if task.tests else other_records).append(record)
        map_concurrently(try_scoring, other_records, 1)
        if code_records:
            # With more test runs than cores, a correct answer could exceed its timeout.
            concurrency = min(MAX_CONCURRENT_TEST_RUNS, os.cpu_count() or 1)
            map_concurrently(try_scoring, code_records, concurrency, "running tests")
        if judge:
            rubric_records.sort(key=lambda record: record.task)
            map_concurrently(try_scoring, rubric_records, judge.client.concurrency, "grading")
        if circuit_breaker.failure_count:
            log_info(
                f"grading: {circuit_breaker.failure_count} episodes are ungraded. {circuit_breaker.last_error_message}"
            )

    def _is_first_search_hit(self, record: EpisodeRecord) -> bool | None:
        for call, output in iter_tool_results(record.episode.messages):
            if call.name == "grep" or (call.name == "search" and not self._router.context.toolset.corpus.is_literature):
                query = call.arguments.get("pattern" if call.name == "grep" else "query")
                words = WORD.findall(re.sub(r"\\\w", " ", str(query)))
                has_matches = not output.startswith(("No matches.", "Error:"))
                return has_matches and any(word in self._symbol_names for word in words)
        return None
