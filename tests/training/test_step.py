import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsense.privacy.randomness import Randomness
from fedsense.training import step, thresholds
from fedsense.training.export import export
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Schema
from tests.training.clinics import network, patients


@pytest.fixture(scope="module")
def lenet():
    return NeuralNetwork(export("lenet5", Schema((1, 12, 12), ("a", "b", "c"))))


def exact_sum(net, weights, inputs, labels, clips, radius=np.inf):
    return step.noisy_sum(net, weights, [(inputs, labels)], clips, 0.0, Randomness(), radius)


@given(
    seed=st.integers(0, 2**32),
    clips=st.lists(st.sampled_from([1e-6, 1e-3, 0.1, 10.0, 1e6]), min_size=5, max_size=5),
    weight_scale=st.sampled_from([1.0, 30.0, 1e20]),
    pixel=st.sampled_from([0.5, 1e6, 1e38, np.nan]),
    radius=st.sampled_from([0.5, np.inf]),
)
def test_one_record_moves_the_sum_by_at_most_one(lenet, seed, clips, weight_scale, pixel, radius):
    rng = np.random.default_rng(seed)
    inputs, labels = rng.random((9, 1, 12, 12), np.float32), rng.integers(3, size=9)
    inputs[4, 0, 5, 5] = pixel
    weights, others = lenet.bundle.weights * np.float32(weight_scale), np.arange(9) != 4
    with_it = exact_sum(lenet, weights, inputs, labels, np.array(clips), radius)
    without = exact_sum(lenet, weights, inputs[others], labels[others], np.array(clips), radius)
    assert np.linalg.norm(with_it - without) <= 1


def test_a_clipped_record_uses_all_of_that_bound(lenet):
    inputs = np.random.default_rng(0).random((1, 1, 12, 12), np.float32)
    vector = exact_sum(lenet, lenet.bundle.weights, inputs, [0], np.full(5, 1e-4))
    assert np.linalg.norm(vector) > 0.99


def test_an_empty_sample_gets_the_same_noise():
    net, rng = network(idle_weights=50_000), Randomness.seeded(0, "step")
    batches = step.sample(patients(3), 1e-5, rng)
    vector = step.noisy_sum(net, net.bundle.weights, batches, np.ones(1), 2.5, rng)
    assert vector.std() == pytest.approx(2.5, rel=0.02)
    assert vector[-3:].all()


def test_the_statistics_read_back_as_the_batchs_means():
    net, records = network(), patients(300)
    inputs, weights = records.batch(np.arange(300)), np.linspace(-1, 1, 12, dtype=np.float32)
    clips = np.array([2.0])
    _, norms, losses = net.clipped_sum(weights, inputs, records.labels, clips)
    read = step.read_statistics(exact_sum(net, weights, inputs, records.labels, clips)[12:], 300, 0)
    assert read.loss == pytest.approx(losses.mean(), rel=1e-4)
    hits = net.scores(weights, inputs).argmax(axis=1) == records.labels
    assert read.accuracy == pytest.approx(hits.mean(), rel=1e-4)
    assert thresholds.measured(clips, read.norms, 0) == pytest.approx(norms.mean(axis=0), rel=1e-4)


def test_a_measurement_that_is_all_noise_leaves_the_threshold_alone():
    assert thresholds.measured(np.array([2.0]), np.array([40.0]), 50.0) == pytest.approx(
        2, rel=1e-3
    )
