"""95% intervals over questions, from a Bayesian bootstrap with one extra, adversarial question for each bound.

A plain bootstrap never draws an outcome that the sample lacks, so it fails for few discordant pairs and at 0% or 100%.
With the extra question, and binary scores at one budget, an arm's interval is Clopper-Pearson's, and the
interval of a difference excludes zero when the exact two-sided sign test (McNemar's) has p < 0.05.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .frontier import compute_frontier_area
from .results_schema import Comparison, Interval

RESAMPLES = 10_000
RESAMPLE_BATCH_SIZE = 200
MIN_QUESTIONS = 10
MAX_SCORE = 100
TAIL_PROBABILITY = 0.025


class ScoreMatrix(NamedTuple):
    """Means over rollouts, with shape [question, budget]. An entry is NaN if none of its rollouts is graded."""

    scores: np.ndarray
    tokens: np.ndarray

    @property
    def complete_indices(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.scores).any(1))

    def compute_expertise(self, question_indices: np.ndarray, anchor: float) -> np.ndarray:
        return compute_frontier_area(
            self.tokens[question_indices].mean(-2), self.scores[question_indices].mean(-2), anchor
        )

    def select_questions(self, question_indices: np.ndarray) -> "ScoreMatrix":
        return ScoreMatrix(self.scores[question_indices], self.tokens[question_indices])

    def compute_weighted_expertise(
        self, weights: np.ndarray, extra_scores: np.ndarray | float, anchor: float
    ) -> np.ndarray:
        """Return the expertise for each row of `weights`, whose last column is a question with `extra_scores`."""
        question_weights, extra_weight = weights[:, :-1], weights[:, -1:]
        tokens = question_weights @ self.tokens + extra_weight * self.tokens.mean(0)
        return compute_frontier_area(tokens, question_weights @ self.scores + extra_weight * extra_scores, anchor)


def compute_mean_interval(scores: np.ndarray) -> Interval:
    """Return the interval of the mean of `scores`, which are from 0 to 100. NaN entries are ignored."""
    scores = scores[~np.isnan(scores)]
    return _compute_interval(lambda weights, sign: weights @ np.append(scores, _get_extreme_score(sign)), len(scores))


def compute_expertise_interval(matrix: ScoreMatrix, anchor: float) -> Interval:
    matrix = matrix.select_questions(matrix.complete_indices)
    return _compute_interval(
        lambda weights, sign: matrix.compute_weighted_expertise(weights, _get_extreme_score(sign), anchor),
        len(matrix.scores),
    )


def compare_arms(arm: ScoreMatrix, reference: ScoreMatrix, anchor: float) -> Comparison | None:
    """Return the paired difference in expertise on the questions that are complete in both matrices."""
    shared_indices = np.intersect1d(arm.complete_indices, reference.complete_indices)
    if not len(shared_indices):
        return None
    difference = float(
        arm.compute_expertise(shared_indices, anchor) - reference.compute_expertise(shared_indices, anchor)
    )
    arm, reference = arm.select_questions(shared_indices), reference.select_questions(shared_indices)

    # The extra question is one more discordant pair. Its gap is the mean of the observed gaps and of one gap of 100,
    # so that a few small gaps cannot give a narrow interval.
    gaps = np.abs(arm.scores - reference.scores)
    half_gap = (gaps.sum(0) + MAX_SCORE) / (np.count_nonzero(gaps, axis=0) + 1) / 2
    midpoint = np.clip((arm.scores + reference.scores).mean(0) / 2, half_gap, MAX_SCORE - half_gap)

    def compute_differences(weights: np.ndarray, sign: int) -> np.ndarray:
        arm_expertise = arm.compute_weighted_expertise(weights, midpoint + sign * half_gap, anchor)
        return arm_expertise - reference.compute_weighted_expertise(weights, midpoint - sign * half_gap, anchor)

    bounds = _compute_interval(compute_differences, len(shared_indices))
    verdict = "better" if bounds and bounds[0] > 0 else "worse" if bounds and bounds[1] < 0 else "not distinguishable"
    return Comparison(difference=difference, interval=bounds, verdict=verdict, question_count=len(shared_indices))


def compare_accuracy(scores: np.ndarray, reference_scores: np.ndarray) -> Comparison | None:
    """Return the paired difference in mean score on the questions for which neither score is NaN."""
    # At one budget with no cost, expertise equals the mean score.
    costs = np.zeros((len(scores), 1))
    return compare_arms(ScoreMatrix(scores[:, None], costs), ScoreMatrix(reference_scores[:, None], costs), anchor=1)


def _get_extreme_score(sign: int) -> float:
    return MAX_SCORE if sign > 0 else 0


def _compute_interval(statistic: Callable[[np.ndarray, int], np.ndarray], question_count: int) -> Interval:
    """Return the tail quantiles of `statistic(weights, sign)`, or None for fewer than MIN_QUESTIONS questions.

    `weights` has shape [resample, question_count + 1]. `sign` is -1 for the lower bound and 1 for the upper bound.
    """
    if question_count < MIN_QUESTIONS:
        return None
    rng = np.random.default_rng(0)
    lower_samples, upper_samples = [], []
    for _ in range(RESAMPLES // RESAMPLE_BATCH_SIZE):
        weights = rng.dirichlet(np.ones(question_count + 1), RESAMPLE_BATCH_SIZE)
        lower_samples.append(statistic(weights, -1))
        upper_samples.append(statistic(weights, 1))
    lower, upper = np.quantile(lower_samples, TAIL_PROBABILITY), np.quantile(upper_samples, 1 - TAIL_PROBABILITY)
    # Weights sum to 1 only up to rounding, which must not move a bound past 100 or across zero.
    return round(float(lower), 9), round(float(upper), 9)
