import numpy as np
import pytest
from scipy import stats

from apportion.evaluation.intervals import estimate, paired_gain
from apportion.evaluation.verdict import Contender, verdict
from apportion.reports.tables import gain_with_margin


def test_the_interval_is_students():
    samples = [4.1, 5.3, 3.8, 6.0, 4.4]
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    assert estimate(samples).interval == pytest.approx(tuple(expected))
    assert estimate([3.0]).interval is None


def test_the_paired_interval_covers_the_true_gain_95_times_in_100():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        shared = random.lognormal(3, 0.2, 10)
        costs, baseline = (factor * shared * random.normal(1, 0.03, 10) for factor in (0.8, 1))
        low, high = paired_gain(costs.tolist(), baseline.tolist()).interval
        covered += low < 0.2 < high
    assert 930 <= covered <= 970


@pytest.mark.parametrize(
    ("costs", "opening"),
    [
        ([9, 18, 27], "mine beats the best rule compared, good: JCT is 10.0% lower"),
        ([11, 22, 33], "mine loses to the best rule compared, good: JCT is 10.0% higher"),
        ([12, 17, 30], "mine cannot be told apart from the best rule compared, good"),
    ],
)
def test_a_challenger_is_judged_against_the_best_rule(costs, opening):
    rules = [Contender("poor", True, [50, 60, 70]), Contender("good", True, [10, 20, 30])]
    [sentence] = verdict([*rules, Contender("mine", False, costs)], "JCT")
    assert sentence.startswith(opening)


@pytest.mark.parametrize(
    ("costs", "ending", "cell"),
    [
        ([15, 30, 45], "50.0% higher (95% interval 50.0% to 50.0%).", "-50.0% ± 0.0%"),
        ([40, 80, 120], "4.0 times as high (95% interval 4.0 to 4.0).", "4.00 ± 0.00 times worse"),
        ([10, 20, 1170], "from 100.0% lower to 82.4 times as high.", "20.0 ± 62.4 times worse"),
    ],
)
def test_a_large_loss_is_a_multiple_and_no_gain_passes_the_whole(costs, ending, cell):
    rule = Contender("rule", True, [10, 20, 30])
    [sentence] = verdict([rule, Contender("mine", False, costs)], "JCT")
    assert sentence.endswith(ending)
    assert gain_with_margin(paired_gain(costs, rule.costs)) == cell


def test_one_episode_proves_nothing():
    [sentence] = verdict([Contender("rule", True, [10]), Contender("mine", False, [1])], "JCT")
    assert "takes more episodes to tell" in sentence
