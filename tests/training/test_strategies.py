import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsense.training import strategies
from fedsense.training.progress import CombinedUpdate, Optimiser, Progress
from tests.training.clinics import network


@given(st.lists(st.integers(1, 4), min_size=1, max_size=9), st.integers(0, 2**32))
def test_the_weighted_median_is_the_median_of_repeated_updates(votes, seed):
    updates = np.random.default_rng(seed).normal(size=(len(votes), 20))
    expected = np.median(np.repeat(updates, votes, axis=0), axis=0)
    assert strategies.weighted_median(list(updates), np.array(votes) / 7) == pytest.approx(expected)


def test_adam_and_yogi_by_hand():
    variance, squares = np.array([1.0, 4.0]), np.array([3.0, 2.0])
    assert strategies.adam(variance, squares) == pytest.approx([1.02, 3.98])
    assert strategies.yogi(variance, squares) == pytest.approx([1.03, 3.98])
    assert strategies.yogi(variance, 0 * squares) == pytest.approx(variance)  # it forgets nothing


@pytest.mark.parametrize(("name", "ratio"), [("fedavg", 10), ("fedadam", 1), ("fedyogi", 1)])
def test_adaptive_strategies_even_out_the_coordinates(name, ratio):
    optimiser = Optimiser(strategies.STRATEGIES[name], rounds=1000)
    progress, vector = Progress.start(network().bundle), np.ones(15, np.float32)
    vector[0] = 10
    for _ in range(1000):
        before, progress = progress, optimiser.advance(progress, CombinedUpdate(vector, 100, 1))
    move = before.weights - progress.weights
    assert move[0] / move[1] == pytest.approx(ratio, rel=0.02)


def test_the_threshold_is_the_mean_of_the_last_k_norms():
    optimiser = Optimiser(strategies.STRATEGIES["fedavg"], rounds=10, window=2)
    progress, vector = Progress.start(network().bundle), np.zeros(15, np.float32)
    for _ in range(4):  # a statistic of 0 says that norms are 1.5 thresholds
        before, progress = progress, optimiser.advance(progress, CombinedUpdate(vector, 100, 0))
    older, newer = progress.norms
    assert older == pytest.approx(before.norms[-1])
    assert newer == pytest.approx(1.5 * before.thresholds)
    assert progress.thresholds == pytest.approx((older * newer) ** 0.5)
