import numpy as np
import pytest
from scipy import stats

from studyhall.eval import statistics
from studyhall.eval.frontier import compute_intelligence, expertise
from studyhall.eval.statistics import ScoreMatrix, compare_arms, compute_expertise_interval, compute_mean_interval

PUBLISHED_RESULTS = [
    ((3.3, 8.6, 9.6, 29.4), (4.1, 7.9, 8.6, 34.6), 6.49),
    ((6.3, 14.4, 14.1, 23.1), (3.9, 6.1, 7.1, 29.9), 9.65),
    ((9.4, 7.4, 8.5, 21.0), (9.2, 15.2, 16.6, 155.8), 3.29),
    ((5.1, 7.4, 7.0, 14.3), (5.9, 8.8, 10.6, 59.3), 3.71),
    ((3.8, 7.2, 6.2, 14.6), (4.8, 8.2, 9.9, 74.9), 3.92),
    ((2.3, 6.9, 15.8, 17.6), (4.1, 4.6, 9.7, 24.3), 7.64),
    ((4.3, 8.6, 15.2, 18.1), (3.8, 6.0, 9.1, 20.1), 8.18),
    ((2.2, 8.8, 15.3, 14.1), (3.4, 4.7, 11.6, 32.1), 7.82),
]


@pytest.mark.parametrize(("scores", "kilotokens", "expected"), PUBLISHED_RESULTS)
def test_expertise_matches_published_results(scores, kilotokens, expected):
    assert expertise((1000 * cost, score) for cost, score in zip(kilotokens, scores, strict=True)) == pytest.approx(
        expected, abs=0.06
    )


def test_expertise_of_the_worked_example_and_edge_cases():
    assert expertise([(100_000, 40), (5000, 10), (20_000, 30), (10_000, 20)]) == pytest.approx(10.8)
    assert expertise([]) == 0
    assert expertise([(0, 50), (10, 20)]) == 50
    assert compute_intelligence([(0, 10), (2e16, 30)], 1e16) == 20


def simulate_arm(rng, difficulty, effect_size):
    """Simulate three rollouts at four budgets, with the scores and costs of a StudyBench run."""
    probability = np.clip(difficulty[:, None] * [0.3, 0.6, 0.8, 1.2] + effect_size, 0, 1)
    tokens = np.array([4000, 7000, 9000, 30000]) * rng.lognormal(0, 0.4, (3, *probability.shape)).mean(0)
    return ScoreMatrix(100 * rng.binomial(9, probability) / 9, tokens)


@pytest.mark.parametrize("effect_size", [0, 0.08])
def test_the_interval_covers_the_true_difference(effect_size, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 600)
    rng = np.random.default_rng(0)

    def sample_arms(question_count):
        difficulty = rng.beta(1, 3, question_count)
        return simulate_arm(rng, difficulty, effect_size), simulate_arm(rng, difficulty, 0)

    arm, reference = sample_arms(400_000)
    true_difference = arm.compute_expertise(arm.complete_indices, 3000) - reference.compute_expertise(
        reference.complete_indices, 3000
    )
    trials = [compare_arms(*sample_arms(30), 3000) for _ in range(500)]
    coverage = np.mean([trial.interval[0] <= true_difference <= trial.interval[1] for trial in trials])
    print(f"coverage {coverage}")
    assert coverage >= 0.95
    # The method is conservative, so its width is bounded against that of an interval with the true standard error.
    ideal_width = 2 * 1.96 * np.std([trial.difference for trial in trials])
    mean_width = np.mean([trial.interval[1] - trial.interval[0] for trial in trials])
    print(f"relative width {mean_width / ideal_width}")
    assert mean_width < 1.4 * ideal_width
    assert np.mean([trial.verdict == ("better" if effect_size else "not distinguishable") for trial in trials]) > 0.9


def test_equal_arms_and_tiny_exams_are_not_distinguishable():
    rng = np.random.default_rng(0)
    arm = simulate_arm(rng, rng.beta(1, 3, 30), 0)
    assert compare_arms(arm, arm, 3000).verdict == "not distinguishable"
    ones = np.ones((3, 1))
    comparison = compare_arms(ScoreMatrix(100 * ones, ones), ScoreMatrix(0 * ones, ones), 3000)
    assert (comparison.interval, comparison.verdict) == (None, "not distinguishable")


def make_matrix(scores):
    return ScoreMatrix(np.array(scores, dtype=float)[:, None], np.ones((len(scores), 1)))


@pytest.mark.parametrize("correct_count", [0, 1, 40, 83, 84])
def test_the_interval_of_binary_scores_is_clopper_pearson(correct_count):
    matrix = make_matrix([100] * correct_count + [0] * (84 - correct_count))
    expected = pytest.approx(100 * np.array(stats.binomtest(correct_count, 84).proportion_ci()), abs=0.3)
    assert compute_mean_interval(matrix.scores[:, 0]) == expected
    assert compute_expertise_interval(matrix, 3000) == expected


@pytest.mark.parametrize(
    ("wins", "losses"), [(0, 0), (4, 0), (5, 0), (6, 0), (7, 1), (8, 1), (9, 2), (12, 3), (20, 10)]
)
def test_the_verdict_on_binary_scores_is_that_of_the_exact_sign_test(wins, losses):
    ties = [0, 100] * 30
    arm, reference = make_matrix([100] * wins + [0] * losses + ties), make_matrix([0] * wins + [100] * losses + ties)
    is_significant = wins > 0 and stats.binomtest(wins, wins + losses).pvalue < 0.05
    comparison = compare_arms(arm, reference, 3000)
    assert comparison.verdict == ("better" if is_significant else "not distinguishable")
    assert compare_arms(reference, arm, 3000).verdict == ("worse" if is_significant else "not distinguishable")
    assert comparison.interval[0] < comparison.difference < comparison.interval[1]


@pytest.mark.parametrize("rollouts", [1, 3])
@pytest.mark.parametrize(
    ("question_count", "arm_rate", "reference_rate"),
    [(84, 0.02, 0.02), (84, 0.02, 0), (84, 1, 0.97), (12, 0.5, 0.5), (30, 0.1, 0.02)],
)
def test_coverage_and_false_positives_with_few_discordant_pairs(
    question_count, arm_rate, reference_rate, rollouts, monkeypatch
):
    monkeypatch.setattr(statistics, "RESAMPLES", 600)
    rng = np.random.default_rng(0)

    def sample_matrix(rate):
        return make_matrix(100 * rng.binomial(rollouts, rate, question_count) / rollouts)

    trials = [compare_arms(sample_matrix(arm_rate), sample_matrix(reference_rate), 3000) for _ in range(200)]
    expected_difference = 100 * (arm_rate - reference_rate)
    coverage = np.mean([trial.interval[0] <= expected_difference <= trial.interval[1] for trial in trials])
    print(f"coverage {coverage}")
    assert coverage >= 0.95
    if arm_rate == reference_rate:
        assert np.mean([trial.verdict != "not distinguishable" for trial in trials]) <= 0.05
